"""The command line."""

import argparse
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

SUITES = {
    "flows": ("filter", "group", "join", "distinct", "lag", "latest"),
    "tables": ("parquet", "delta", "csv", "merge", "prune"),
}
TPC_SUITES = {
    "tpch": tuple(f"q{number}" for number in range(1, 23)),
    "tpcds": tuple(f"q{n}{letter}" for n in range(1, 100) for letter in ("ab" if n in (14, 23, 24, 39) else [""])),
}
MATRIX = (
    "base",
    *(f"read-{what}" for what in ("orc", "delta", "csv", "json", "s3", "files", "wide", "strings", "nested")),
    *(f"infer-{what}" for what in ("csv", "json")),
    *(f"write-{what}" for what in ("parquet", "partitioned", "orc", "delta", "csv", "json", "s3")),
    *(f"write-{what}" for what in ("wide", "strings", "nested")),
    *(f"skewed-{what}" for what in ("join", "window")),
)
KINDS = (*SUITES["flows"], *SUITES["tables"], *dict.fromkeys(TPC_SUITES["tpch"] + TPC_SUITES["tpcds"]))
# The interface through which each of Headrace's engines gets its jobs.
DOORS = {
    f"headrace{place}{suffix}": door
    for suffix, door in [
        ("-project", "project"),
        ("-python", "Python Flow"),
        ("-sql", "SQL"),
        ("-pyspark", "PySpark"),
        ("", "Flow"),
    ]
    for place in ("-cluster", "")
}
# The kinds that each engine runs. Spark and DuckDB need plug-ins for Delta, Spark needs one for S3, and Sail has no ORC.
ENGINES = {
    "spark": {kind for kind in KINDS + MATRIX if not kind.endswith(("delta", "merge", "s3"))},
    "sail-cluster": set(KINDS),
    "sail": {kind for kind in KINDS + MATRIX if not kind.endswith("orc")},
    "duckdb": set(KINDS) - {"delta", "merge"},
    "delta-rs": {"delta", "merge"},
    **{name: {"base"} for name in DOORS},
    "headrace-cluster-pyspark": {"base", *SUITES["flows"]},
    "headrace-pyspark": {"base", *SUITES["flows"], *TPC_SUITES["tpch"], *TPC_SUITES["tpcds"]},
    "headrace-cluster": {*KINDS, "base", "read-files", "skewed-join", "skewed-window"},
    "headrace": {*KINDS, *MATRIX},
}
DATA_SETS = ("numbers", "strings")
ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Options:
    engines: list[str]
    suite: str
    kinds: list[str]
    scale: float
    rows: int
    data: str
    seed: int
    bin: Path | None
    conf: list[str]
    cores: int
    memory: int
    repeat: int
    timeout: float
    cache: Path
    json: Path | None
    prepare: bool
    cap: float = 10
    update: bool = False


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def read(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return list(dict.fromkeys(text.split(",")))

    return read


def count(text: str) -> int:
    """Reads 3, 100k or 120M."""
    scale = {"k": 10**3, "m": 10**6}.get(text[-1:].lower())
    number = int(text[:-1]) * scale if scale else int(text)
    if number < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def absolute(text: str) -> Path:
    return Path(text).expanduser().absolute()


def parse(words: list[str] | None = None) -> Options:
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "headrace", "bench")
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks", description="Time the same jobs on each engine.")
    add = parser.add_argument
    add("--engines", type=some_of(ENGINES), default=list(ENGINES), help=f"some of {','.join(ENGINES)}")
    add(
        "--suite",
        choices=[*SUITES, *TPC_SUITES, "matrix"],
        default="flows",
        help="which kinds run (default %(default)s)",
    )
    add("--kinds", type=some_of(KINDS + MATRIX), help="some of the suite's, such as lag,latest or q1,q6")
    add("--scale", type=float, default=10, help="the scale factor of TPC-H or TPC-DS (default %(default)s)")
    add("--rows", type=count, help="events, such as 100k or 10M (default 120M, or 50M for the matrix)")
    add("--data", choices=DATA_SETS, default="numbers", help="`strings` has text keys, wider rows and more skew")
    add("--seed", type=int, default=1)
    add("--bin", type=absolute, metavar="PATH", help="the headrace binary (default: `cargo build --release` makes it)")
    add("--conf", action="append", default=[], metavar="K=V", help="a setting for Headrace's jobs (repeatable)")
    add("--cores", type=count, default=2, help="for each engine (default %(default)s)")
    add("--memory", type=count, default=14, metavar="GB", help="for each engine (default %(default)s)")
    add("--repeat", type=count, default=1, metavar="N", help="run each job N times, and report the median")
    add("--timeout", type=float, default=900, metavar="SECONDS", help="for one job (default %(default)s)")
    add("--cache", type=absolute, default=str(cache), metavar="DIR", help="data and environments (default %(default)s)")
    add("--json", type=absolute, metavar="FILE", help="also save the results there")
    add("--update", action="store_true", help="keep the results in that file that this run does not replace")
    add("--cap", type=float, default=10, metavar="SECONDS", help="when the matrix stops Spark, if Sail took less")
    add("--prepare", action="store_true", help="make the data and its expected answers, and time nothing")
    given = vars(parser.parse_args(words))
    suite = given["suite"]
    given["rows"] = given["rows"] or count("50M" if suite == "matrix" else "120M")
    apart = TPC_SUITES | {"matrix": MATRIX}
    kinds = given["kinds"] = given["kinds"] or list((SUITES | apart)[suite])
    if given["update"] and not (suite == "matrix" and given["json"]):
        parser.error("--update needs `--suite matrix` and --json")
    if others := [kind for kind in kinds if kind not in apart.get(suite, SUITES["flows"] + SUITES["tables"])]:
        parser.error(f"the suite `{suite}` has no {others[0]}")
    given["engines"] = [name for name in given["engines"] if ENGINES[name].intersection(kinds)]
    if not given["engines"]:
        parser.error("none of those engines can run those kinds")
    if given["data"] != "numbers" and not set(kinds).isdisjoint(SUITES["tables"]):
        parser.error("the `tables` suite uses only `--data numbers`")
    return Options(**given)
