"""The results, as Markdown tables and as JSON."""

import json
import platform
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.options import SUITES, TPC_SUITES, Options


@dataclass
class Result:
    engine: str
    kind: str
    version: str = ""
    runs: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    peak_process_bytes: int = 0
    fault: str | None = None
    # Of the last run.
    cpu_seconds: float = 0
    # In the matrix: the workload's size and rows, and the cap at which it was given up.
    size: int = 0
    rows: int = 0
    stopped_after: float | None = None

    @property
    def seconds(self) -> float | None:
        """A wrong answer has no time."""
        return None if self.fault or self.stopped_after else statistics.median(self.runs)


def tables(results: list[Result], options: Options) -> str:
    by_job = {(result.engine, result.kind): result for result in results}
    versions = {result.engine: result.version for result in results if result.version}
    spoilt = {result.kind for result in results if result.fault}
    # The kinds of each mean. A wrong answer leaves its engine without the first.
    means = {"geometric mean": options.kinds}
    if spoilt and (sound := [kind for kind in options.kinds if kind not in spoilt]):
        means[f"without {', '.join(kind for kind in options.kinds if kind in spoilt)}"] = sound

    def table(title: str, value: Callable[[Result], float | None], has_mean: bool) -> str:
        columns = [[title, *options.kinds, *(means if has_mean else [])]]
        for engine in options.engines:
            jobs = [by_job.get((engine, kind)) for kind in options.kinds]
            values = [value(job) if job and not job.fault else None for job in jobs]
            cells = ["failed" if job and job.fault else cell(each) for job, each in zip(jobs, values, strict=True)]
            heading = f"{engine} {versions.get(engine, '')}".strip()
            by_kind = dict(zip(options.kinds, values, strict=True))
            averages = [cell(mean([by_kind[kind] for kind in kinds])) for kinds in means.values() if has_mean]
            columns.append([heading, *cells, *averages])
        return markdown([list(row) for row in zip(*columns, strict=True)])

    def speed_table(baseline: str) -> str:
        def speed(result: Result) -> float | None:
            theirs = by_job.get((baseline, result.kind))
            return theirs.seconds / result.seconds if theirs and theirs.seconds and result.seconds else None

        return table(f"speed, {baseline} = 1", speed, has_mean)

    # The table jobs are too unlike each other for a mean.
    has_mean = set(options.kinds).isdisjoint(SUITES["tables"])
    baselines = [name for name in ("spark", "delta-rs") if name in options.engines] or options.engines[:1]
    is_tpc = options.suite in TPC_SUITES
    data = (
        f"{options.suite} at scale factor {options.scale:g}" if is_tpc else f"{options.rows:,} events ({options.data})"
    )
    sections = [
        f"{data}; {options.cores} cores and {options.memory} GB for each engine",
        table("seconds", lambda result: result.seconds, has_mean),
        *map(speed_table, baselines),
        table("peak memory, GB", lambda result: result.peak_bytes / 2**30, has_mean=False),
        table("largest process, GB", lambda result: result.peak_process_bytes / 2**30, has_mean=False),
    ]
    return "\n\n".join([*sections, verdict(results)])


def verdict(results: list[Result]) -> str:
    faults = [f"{result.engine}, {result.kind}: {result.fault}" for result in results if result.fault]
    return "\n".join(faults) or "Every answer is right."


def cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.{3 if value < 0.1 else 2}f}"


def mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if len(known) == len(values) else None


def markdown(rows: list[list[str]], labels: int = 1) -> str:
    """The first `labels` columns are aligned to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if position < labels else ":") for position, width in enumerate(widths)]
    padded = (
        [*map(str.ljust, row[:labels], widths), *map(str.rjust, row[labels:], widths[labels:])]
        for row in [rows[0], rule, *rows[1:]]
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def save(results: list[Result], options: Options, file: Path) -> None:
    document = {
        "version": 1,
        "machine": platform.platform(),
        **{
            name: getattr(options, name)
            for name in ("suite", "scale", "rows", "data", "seed", "cores", "memory", "conf")
        },
        "results": [asdict(result) | {"seconds": result.seconds} for result in results],
    }
    file.write_text(json.dumps(document, indent=2) + "\n")


def load(file: Path) -> list[Result]:
    saved = json.loads(file.read_text())["results"]
    return [Result(**{name: value for name, value in result.items() if name != "seconds"}) for result in saved]
