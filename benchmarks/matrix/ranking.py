"""The matrix's one table, from the worst ratio to the best."""

import math

from benchmarks.options import DOORS, Options
from benchmarks.report import Result, markdown, verdict


def table(results: list[Result], options: Options) -> str:
    ours = [result for result in results if result.engine in DOORS]
    theirs = {(result.engine, result.kind, result.size): result for result in results if result.engine not in DOORS}
    peers = sorted({engine for engine, _, _ in theirs}, reverse=True)

    def row(result: Result) -> tuple[float, list[str]]:
        rivals = [theirs.get((peer, result.kind, result.size)) for peer in peers]
        best = min((rival.seconds for rival in rivals if rival and rival.seconds), default=None)
        ratio = best / result.seconds if best and result.seconds else None
        door, place = DOORS[result.engine], "cluster" if "-cluster" in result.engine else "embedded"
        cells = [result.kind, f"{door}, {place}", f"{result.rows:,}", *map(seconds, [*rivals, result])]
        return ratio or (0 if result.fault else math.inf), [*cells, f"{ratio:.2f}" if ratio else "-"]

    versions = {result.engine: result.version for result in results if result.version}
    names = [f"{peer} {versions.get(peer, '')}".strip() for peer in peers]
    heading = ["job", "interface", "rows", *names, "headrace", "speed, best peer = 1"]
    ranked = [cells for _, cells in sorted(map(row, ours))]
    title = f"Seconds; {options.cores} cores and {options.memory} GB for each engine"
    return "\n\n".join([title, markdown([heading, *ranked], labels=2), verdict(results)])


def seconds(result: Result | None) -> str:
    if result and result.stopped_after:
        return f"over {math.floor(result.stopped_after)}"
    if result and result.seconds:
        return f"{result.seconds:.{3 if result.seconds < 1 else 2}f}"
    return "failed" if result else "-"
