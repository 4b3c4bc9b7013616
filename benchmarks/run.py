"""Runs every workload on one engine after another."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import answers, data, engines, report, s3, tables, tpc
from benchmarks.matrix import data as matrix_data
from benchmarks.matrix import jobs as matrix_jobs
from benchmarks.matrix import ranking
from benchmarks.options import ENGINES, SUITES, TPC_SUITES, Options
from benchmarks.processes import EngineError, Processes
from benchmarks.report import Result
from benchmarks.workloads import Workload

# A small job of the matrix runs this often, so that its median leaves out a first, cold run.
SMALL_RUNS = 3


@dataclass(frozen=True)
class Job:
    workload: Workload
    expected: answers.Fingerprint


def run(options: Options) -> int:
    """Returns the exit status: 1 if an engine failed or gave a wrong answer."""
    if options.bin and not os.access(options.bin, os.X_OK):
        sys.exit(f"Cannot run {options.bin}.")
    is_matrix = options.suite == "matrix"
    jobs, folders = prepare_matrix(options) if is_matrix else prepare(options)
    if options.prepare:
        print(*folders, sep="\n")
        return 0
    # In the matrix, Sail's times decide when Spark is stopped.
    names = sorted(options.engines, key=lambda name: is_matrix and name == "spark")
    programs = {name: engines.install(name, options) for name in names}
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])

    kept = report.load(options.json) if options.update and options.json and options.json.exists() else []
    sizes = {job.workload.size for job in jobs}
    results = {(result.engine, result.kind, result.size): result for result in kept if result.size in sizes}
    uploads = [folder / "narrow" for folder in folders if "read-s3" in options.kinds]
    with s3.server(uploads, options.cache) if uploads or "write-s3" in options.kinds else nullcontext():
        for name, program in programs.items():
            left = [job for job in jobs if job.workload.kind in ENGINES[name]]
            if is_matrix and name == "spark":
                left = [
                    capped(job, results.get(("sail", job.workload.kind, job.workload.size)), options) for job in left
                ]
            for folder in folders:
                data.read_into_page_cache(folder)
            while left:
                for result in session(name, program, list(left), folders[0], options):
                    del left[0]
                    results[name, result.kind, result.size] = result
                    show(result)
                    if options.json:
                        report.save(list(results.values()), options, options.json)
    print((ranking.table if is_matrix else report.tables)(list(results.values()), options))
    return int(any(result.fault for result in results.values()))


def prepare(options: Options) -> tuple[list[Job], list[Path]]:
    """The jobs, and the folders that they read, of which the first is the warehouse."""
    is_tpc = options.suite in TPC_SUITES
    warehouse = tpc.warehouse(options.suite, options.scale, options.cache) if is_tpc else data.warehouse(options)
    folders = {kind: tables.folder(warehouse, options.rows) for kind in options.kinds if kind in SUITES["tables"]}
    if is_tpc:
        queries = tpc.queries(options.suite, options.cache)
        workloads = [Workload.of_query(kind, queries[kind], warehouse) for kind in options.kinds]
    else:
        workloads = [Workload.load(kind, folders.get(kind), options.rows) for kind in options.kinds]
    jobs = [Job(each, answers.expected(each, warehouse, options.cores, options.memory)) for each in workloads]
    return jobs, [warehouse, *set(folders.values())]


def prepare_matrix(options: Options) -> tuple[list[Job], list[Path]]:
    """The small jobs come first, and so warm each engine for the large ones."""
    folders = {size: matrix_data.warehouse(size, options) for size in sorted({matrix_data.SMALL, options.rows})}
    jobs = [
        Job(
            matrix_jobs.workload(kind, size, folder),
            answers.expected(matrix_jobs.reference(kind), folder, options.cores, options.memory),
        )
        for size, folder in folders.items()
        for kind in options.kinds
    ]
    return jobs, list(folders.values())


def capped(job: Job, sail: Result | None, options: Options) -> Job:
    """Once Spark has taken longer than Sail did, it cannot be the best peer."""
    if not sail or not sail.seconds:
        return job
    return replace(job, workload=replace(job.workload, cap=max(options.cap, sail.seconds)))


def session(name: str, program: str, jobs: list[Job], warehouse: Path, options: Options) -> Iterator[Result]:
    """Starts the engine, and runs jobs until they are done or one fails, after which the engine cannot be trusted."""
    results = [Result(name, job.workload.kind, size=job.workload.size, rows=job.workload.rows) for job in jobs]
    result = results[0]
    with tempfile.TemporaryDirectory(prefix="work-", dir=options.cache) as work:
        processes = Processes(Path(work))
        try:
            with processes.deadline(options.timeout):
                engine = engines.start(name, program, warehouse, options, processes)
            for job, result in zip(jobs, results, strict=True):
                yield measure(replace(result, version=engine.version), engine, job, processes, options)
        except EngineError as error:
            yield replace(result, fault=str(error))
        finally:
            processes.stop()


def measure(result: Result, engine: engines.Engine, job: Job, processes: Processes, options: Options) -> Result:
    repeat = max(options.repeat, SMALL_RUNS if job.workload.size == matrix_data.SMALL else 1)
    while len(result.runs) < repeat and not result.fault and not result.stopped_after:
        # A cancelled task may still write to its job's folder.
        output = processes.work / f"output-{time.monotonic_ns()}"
        if job.workload.tables and job.workload.kind == "merge":
            tables.link_copy(job.workload.tables / "events_delta", output)
        used = processes.cpu_seconds()
        with processes.deadline(options.timeout), processes.peak_memory() as peak:
            started = time.perf_counter()
            try:
                engine.run(job.workload, output)
                result.runs.append(time.perf_counter() - started)
            except engines.Stopped:
                result.stopped_after = job.workload.cap
        result.cpu_seconds = processes.cpu_seconds() - used
        result.peak_bytes = max(result.peak_bytes, peak.bytes)
        result.peak_process_bytes = max(result.peak_process_bytes, peak.process_bytes)
        if not result.stopped_after and (fault := answers.fault(job.workload, output, job.expected)):
            result.fault = f"the result {fault}"
        shutil.rmtree(output, ignore_errors=True)
    return result


def show(result: Result) -> None:
    used = f"{result.cpu_seconds:.2f} s of CPU, {result.peak_bytes / 2**30:.2f} GB"
    rows = f" of {result.rows:,} rows" if result.rows else ""
    outcome = result.fault or f"{ranking.seconds(result)} s, {used}"
    print(f"{result.engine}, {result.kind}{rows}: {outcome}", file=sys.stderr)
