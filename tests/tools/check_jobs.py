#!/usr/bin/env python3
"""Run PySpark jobs and compare what they write with what Apache Spark wrote.

  check_jobs.py (--bin PATH [--master URL] | --remote sc://...) [--only NAME] ROOT

A case is ROOT/NAME/{job.py, input/, expected/}. It runs in a temporary copy as
`PATH submit [--master URL] job.py OUT`, or as `python job.py OUT` with SPARK_REMOTE
set; the server must see the same file system. Run this with a Python that has
pyspark (with its connect extra), pandas and pyarrow; jobs get the same Python
through PYSPARK_PYTHON and PATH, and TZ=UTC.

Each folder OUT/X not starting with `_` or `.` is a Parquet output, checked against
expected/X.jsonl (line 1: columns and types; then one row per line). Column names,
order and types, partition folders (shown as columns named `/key`) and the multiset
of rows must agree. Row order, file count and nullability are free; doubles may
differ by 1e-9 relative.

  passed   exit 0 and every output agrees
  wrong    exit 0 with a missing, extra or different output; or a hang or a signal
  refused  the job stopped with an error

`--record` (instead of --bin or --remote) rewrites expected/ using classic local
Spark and needs Java. The files there come from Spark 4.3.0 with ANSI mode on;
Spark's own Connect server passes every case too.
"""

import argparse
import datetime
import decimal
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from compare import ALIASES, is_list, type_name

T = pa.types
TYPE_NAMES = ALIASES | {"date32[day]": "date"}


def plain(v, t):
    """An Arrow value as JSON data."""
    if v is None:
        return None
    if T.is_map(t):
        return sorted(([plain(k, t.key_type), plain(x, t.item_type)] for k, x in v), key=json.dumps)
    if is_list(t):
        return [plain(x, t.value_type) for x in v]
    if T.is_struct(t):
        return [plain(v[f.name], f.type) for f in t]
    if isinstance(v, datetime.datetime):
        if v.tzinfo:
            v = v.astimezone(datetime.timezone.utc).replace(tzinfo=None)
        return v.isoformat(" ")
    if isinstance(v, decimal.Decimal):
        return format(v, "f")
    if isinstance(v, bytes):
        return v.hex()
    if isinstance(v, float) and not math.isfinite(v):
        return str(v)
    return v if isinstance(v, (bool, int, float, str)) else str(v)


def read_output(folder):
    header, rows = None, []
    for path in sorted(p for p in folder.rglob("*") if p.is_file()):
        parts = path.relative_to(folder).parts
        if any(p.startswith(".") or (p.startswith("_") and "=" not in p) for p in parts):
            continue
        keys = [[unquote(s) for s in p.partition("=")[::2]] for p in parts[:-1]]
        file = pq.ParquetFile(path, coerce_int96_timestamp_unit="us")
        int96 = {c.path for c in file.schema if c.physical_type == "INT96"}
        table = file.read()
        found = [[f.name, "timestamp" if f.name in int96 else type_name(f.type, TYPE_NAMES)] for f in table.schema]
        found += [["/" + k, "partition"] for k, _ in keys]
        if header not in (None, found):
            raise ValueError(f"files disagree on the schema: {header} and {found}")
        header = found
        columns = [[plain(v, c.type) for v in c.to_pylist()] for c in table.columns]
        rows += [list(r) + [v for _, v in keys] for r in zip(*columns, strict=True)]
    if header is None:
        raise ValueError("no Parquet file (an empty result still needs one, for its schema)")
    return header, sorted(rows, key=json.dumps)


def same(a, b):
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    return type(a) is type(b) and a == b


def difference(expected_file, folder):
    if not folder.is_dir():
        return "not written"
    header, *rows = map(json.loads, expected_file.read_text("utf-8").rstrip("\n").split("\n"))
    try:
        got_header, extra = read_output(folder)
    except (ValueError, OSError, pa.ArrowException) as e:
        return f"unreadable: {e}"
    if header != got_header:
        want = [c for c in header if c not in got_header] or header
        got = [c for c in got_header if c not in header] or got_header
        return f"columns: expected {want}, got {got}"
    missing = []
    for row in rows:
        at = next((i for i, r in enumerate(extra) if same(row, r)), None)
        if at is None:
            missing.append(row)
        else:
            del extra[at]
    if missing or extra:
        return (
            f"{len(missing)} of {len(rows)} rows missing, e.g. {missing[:1]}; {len(extra)} unexpected, e.g. {extra[:1]}"
        )
    return None


def outputs(out):
    return sorted(p.name for p in out.glob("*") if p.name[0] not in "_.")


def run_job(args, work, out, log):
    """The exit status, or None after a timeout."""
    env = dict(os.environ, TZ="UTC", PYSPARK_PYTHON=sys.executable)
    env["PATH"] = os.path.dirname(sys.executable) + os.pathsep + env.get("PATH", "")
    env.pop("SPARK_REMOTE", None)
    command = [sys.executable]
    if args.bin:
        command = [args.bin, "submit"] + (["--master", args.master] if args.master else [])
    elif args.remote:
        env["SPARK_REMOTE"] = args.remote
    else:
        env["PYSPARK_SUBMIT_ARGS"] = "--conf spark.sql.parquet.outputTimestampType=TIMESTAMP_MICROS pyspark-shell"
    with log.open("wb") as sink:
        child = subprocess.Popen(
            command + ["job.py", str(out)],
            cwd=work,
            env=env,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
        )
    try:
        return child.wait(args.timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        try:
            os.killpg(child.pid, signal.SIGKILL)
        except ProcessLookupError:
            pass
        child.wait()


def check(args, case, tmp):
    work, out, log = tmp / case.name, tmp / "out", tmp / "job.log"
    shutil.copytree(case, work, ignore=shutil.ignore_patterns("expected"))
    status = run_job(args, work, out, log)
    if status is None or status < 0:
        return "wrong", [f"no result in {args.timeout}s" if status is None else f"ended by signal {-status}"]
    if status:
        lines = log.read_text(errors="replace").strip().splitlines()
        where = [s.strip() for s in lines if 'job.py", line' in s][-1:]
        why = [s for s in lines if re.match(r"[\w.]*(Error|Exception)\b", s)][-1:] or lines[-1:]
        return "refused", [f"exit {status}"] + where + why
    expected = case / "expected"
    if args.record:
        results = {name: read_output(out / name) for name in outputs(out)}
        shutil.rmtree(expected, ignore_errors=True)
        expected.mkdir()
        for name, (header, rows) in results.items():
            text = "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in [header] + rows)
            (expected / f"{name}.jsonl").write_text(text, "utf-8")
    names = sorted(p.stem for p in expected.glob("*.jsonl"))
    notes = [] if names else ["the case has no expected outputs"]
    notes += [f"{n}: not expected" for n in outputs(out) if n not in names]
    notes += [f"{n}: {d}" for n in names if (d := difference(expected / f"{n}.jsonl", out / n))]
    return ("wrong" if notes else "passed"), notes


def main():
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    how = p.add_mutually_exclusive_group(required=True)
    how.add_argument("--bin", metavar="PATH")
    how.add_argument("--remote", metavar="sc://HOST:PORT")
    how.add_argument("--record", action="store_true")
    p.add_argument("--master", metavar="URL")
    p.add_argument("--only", metavar="NAME", action="append", help="may be repeated")
    p.add_argument("--timeout", type=int, default=300, help="seconds per job (default 300)")
    p.add_argument("--keep", action="store_true", help="keep each job's folder, outputs and log")
    p.add_argument("root", metavar="ROOT", type=Path)
    args = p.parse_args()
    if args.master and not args.bin:
        p.error("--master needs --bin")
    if args.bin:
        args.bin = os.path.abspath(shutil.which(args.bin) or p.error(f"not an executable: {args.bin}"))
    cases = {j.parent.name: j.parent for j in sorted(args.root.glob("*/job.py"))}
    unknown = [n for n in args.only or [] if n not in cases]
    if unknown or not cases:
        p.error(f"no case {', '.join(unknown) or 'at all'} under {args.root}")
    tally = dict(passed=0, wrong=0, refused=0)
    for name in args.only or cases:
        tmp, start = Path(tempfile.mkdtemp(prefix="check_jobs_")).resolve(), time.monotonic()
        try:
            verdict, notes = check(args, cases[name], tmp)
        finally:
            if not args.keep:
                shutil.rmtree(tmp, ignore_errors=True)
        tally[verdict] += 1
        print(f"{verdict:8}{name} ({time.monotonic() - start:.1f}s)" + (f" kept in {tmp}" if args.keep else ""))
        for note in notes:
            print("        " + note[:700])
        sys.stdout.flush()
    total = sum(tally.values())
    print(f"passed {tally['passed']}/{total}, wrong {tally['wrong']}, refused {tally['refused']}")
    return 0 if tally["passed"] == total else 1


if __name__ == "__main__":
    sys.exit(main())
