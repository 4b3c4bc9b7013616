#!/usr/bin/env python3
"""Compare Headrace with real Spark on random expressions and queries.

  compare_with_spark.py --bin PATH --seed 7 --expressions 20000 --queries 400 --cluster --save new.jsonl

Outcomes are those of check_sql.py. With --cluster, a cluster must also do whatever the embedded engine does.
A difference is put to Spark again, as if the rows were stored. Matching that answer passes too, and a value on
which Spark's two answers differ is shown but not counted as wrong.
Spark's answers are kept for each seed, so a second run does not start it. Exits 0 if no answer is wrong and
at most 2% of those that Spark gives are refused.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from check_sql import Binary, Broke, Garbled, Raised, judge, row_difference, show
from generate import Table
from spark import COMPILED, Answers, Spark, cluster_of

EXPRESSIONS_IN_A_TABLE = 50
QUERIES_IN_A_TABLE = 5
MOST_REFUSED = 0.02
# Spark interprets inline rows before it simplifies expressions. With this it treats them like any other table's.
AS_STORED = COMPILED | {
    "spark.sql.optimizer.excludedRules": "org.apache.spark.sql.catalyst.optimizer.ConvertToLocalRelation"
}


class Finished:
    """An engine that has given its result already."""

    def __init__(self, columns, table):
        self.result = columns, table

    def run(self, _):
        return self.result


def verdict(engine, case):
    """As `judge`, where a failure that Spark gives no class is matched by any failure."""
    if case.get("error") != "":
        return judge(engine, case)
    outcome, kind, detail = judge(engine, case | {"error": "a failure"})
    return ("pass", "", "") if kind == "other error" else (outcome, kind, detail)


def verdicts_together(engine, table, pairs):
    """Runs (expression, case) pairs as one query, and halves it if it fails."""
    if len(pairs) <= 1:
        return [verdict(engine, case) for _, case in pairs]
    try:
        columns, result = engine.run({"sql": table.select([text for text, _ in pairs]), "conf": table.conf})
    except (Raised, Broke, Garbled):
        halves = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
        return [each for half in halves for each in verdicts_together(engine, table, half)]
    parts = (Finished([columns[0], columns[n + 1]], result.select([0, n + 1])) for n in range(len(pairs)))
    return [verdict(part, case) for part, (_, case) in zip(parts, pairs, strict=True)]


def check_table(engine, table, pairs):
    """Each case with its verdict. A query has None for an expression."""
    together = [(text, case) for text, case in pairs if text and "error" not in case]
    alone = [case for text, case in pairs if not text or "error" in case]
    verdicts = verdicts_together(engine, table, together) + [verdict(engine, case) for case in alone]
    return list(zip([case for _, case in together] + alone, verdicts, strict=True))


def make_tables(args, answers):
    for kind, count, size in [
        ("expression", args.expressions, EXPRESSIONS_IN_A_TABLE),
        ("query", args.queries, QUERIES_IN_A_TABLE),
    ]:
        for start in range(0, count, size):
            table, pairs = Table(f"{args.seed} {kind} {start}", args.harsh), []
            for number in range(start, min(start + size, count)):
                text = table.expression(number) if kind == "expression" else None
                sql = table.select([text]) if text else table.query(number)
                case = {"id": f"generated/{args.seed}-{kind}-{number}", "tags": [kind], "sql": sql, "conf": table.conf}
                if answered := answers.to(case):
                    pairs.append((text, answered))
            yield table, pairs


def compare(args, answers, embedded, clustered):
    """Prints each difference, and returns the counts of outcomes and the cases that differ."""

    def check(work):
        found = check_table(embedded, *work)
        for (case, here), (_, there) in zip(found, check_table(clustered, *work) if clustered else found, strict=True):
            yield case, here if here[0] == there[0] else ("WRONG", "cluster", f"embedded {here}, cluster {there}")

    counts, differing = Counter(), []
    with ThreadPoolExecutor(args.jobs) as pool:
        for results in pool.map(lambda work: list(check(work)), make_tables(args, answers)):
            for case, (outcome, kind, detail) in results:
                # Spark's plan decides whether a failing part is evaluated, and its interpreter has faults of its own.
                if kind in ("no error", "failed", "other error", "value") and (other := answers.to(case, AS_STORED)):
                    if all(
                        verdict(engine, other | {"conf": case["conf"]})[0] == "pass"
                        for engine in (embedded, clustered)
                        if engine
                    ):
                        outcome = "pass"
                        counts["passed as a stored table"] += 1
                    elif kind == "value" and ("error" in other or row_difference(case["rows"], other["rows"], False)):
                        outcome = "Spark has two answers"
                counts["compared"] += 1
                counts["answered by Spark"] += "error" not in case
                counts["other error" if outcome == "refused" and "error" in case else outcome] += 1
                if outcome != "pass":
                    differing.append(case)
                    print(f"{outcome} {case['id']} ({kind}): {' '.join(detail.split())[:300]}")
                    print(f"  {case['sql']}\n  {show(case['conf'])} {case.get('message', '')}", flush=True)
    return counts, differing


def parse_arguments():
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "headrace", "generated").expanduser()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", required=True, metavar="PATH")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--expressions", type=int, default=2000, metavar="N")
    parser.add_argument("--queries", type=int, default=50, metavar="N")
    parser.add_argument("--cluster", action="store_true", help="also run everything on a new cluster")
    parser.add_argument("--harsh", action="store_true", help="take most values from the edges of their types")
    parser.add_argument("--jobs", type=int, default=1, metavar="N")
    parser.add_argument("--cache", type=Path, default=cache, metavar="DIR", help="default %(default)s")
    parser.add_argument("--save", type=Path, metavar="FILE.jsonl", help="write each difference there, as a case")
    return parser.parse_args()


def main():
    args = parse_arguments()
    # Clearing huge pages is most of the time that a process takes for five rows.
    os.environ["MIMALLOC_ALLOW_THP"] = "0"
    with ExitStack() as stack:
        answers, clustered = Answers(stack.enter_context(Spark()), args.cache / f"seed-{args.seed}.jsonl"), None
        if args.cluster:
            cluster = stack.enter_context(cluster_of(args.bin, stack.enter_context(tempfile.TemporaryDirectory())))
            clustered = Binary(args.bin, cluster.master, 60)
        counts, differing = compare(args, answers, Binary(args.bin, None, 60), clustered)
    if args.save:
        cases = ({key: value for key, value in case.items() if key != "message"} for case in differing)
        args.save.write_text("".join(show(case) + "\n" for case in cases), encoding="utf-8")
    names = (
        "compared",
        "answered by Spark",
        "pass",
        "passed as a stored table",
        "WRONG",
        "refused",
        "other error",
        "Spark has two answers",
    )
    print(", ".join(f"{name} {counts[name]}" for name in names))
    return int(counts["WRONG"] > 0 or counts["refused"] > MOST_REFUSED * counts["answered by Spark"])


if __name__ == "__main__":
    sys.exit(main())
