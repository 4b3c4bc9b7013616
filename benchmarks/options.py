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
KINDS = (*SUITES["flows"], *SUITES["tables"], *dict.fromkeys(TPC_SUITES["tpch"] + TPC_SUITES["tpcds"]))
# The kinds that each engine can run. Spark and DuckDB need plug-ins for Delta.
ENGINES = {
    "spark": set(KINDS) - {"delta", "merge"},
    "sail-cluster": set(KINDS),
    "sail": set(KINDS),
    "duckdb": set(KINDS) - {"delta", "merge"},
    "delta-rs": {"delta", "merge"},
    "headrace-cluster-pyspark": set(SUITES["flows"]),
    "headrace-pyspark": set(SUITES["flows"]),
    "headrace-cluster": set(KINDS),
    "headrace": set(KINDS),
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


def parse() -> Options:
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "headrace", "bench")
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks", description="Time the same jobs on each engine.")
    add = parser.add_argument
    add("--engines", type=some_of(ENGINES), default=list(ENGINES), help=f"some of {','.join(ENGINES)}")
    add("--suite", choices=[*SUITES, *TPC_SUITES], default="flows", help="which kinds run (default %(default)s)")
    add("--kinds", type=some_of(KINDS), help="some of the suite's, such as lag,latest or q1,q6")
    add("--scale", type=float, default=10, help="the scale factor of TPC-H or TPC-DS (default %(default)s)")
    add("--rows", type=count, default="120M", help="events, such as 100k or 10M (default %(default)s)")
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
    add("--prepare", action="store_true", help="make the data and its expected answers, and time nothing")
    given = vars(parser.parse_args())
    suite = given["suite"]
    kinds = given["kinds"] = given["kinds"] or list((SUITES | TPC_SUITES)[suite])
    if others := [kind for kind in kinds if kind not in TPC_SUITES.get(suite, SUITES["flows"] + SUITES["tables"])]:
        parser.error(f"the suite `{suite}` has no {others[0]}")
    given["engines"] = [name for name in given["engines"] if ENGINES[name].intersection(kinds)]
    if not given["engines"]:
        parser.error("none of those engines can run those kinds")
    if given["data"] != "numbers" and not set(kinds).isdisjoint(SUITES["tables"]):
        parser.error("the `tables` suite uses only `--data numbers`")
    return Options(**given)
