"""Runs every workload on one engine after another."""

import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import answers, data, engines, report, tables, tpc
from benchmarks.options import ENGINES, SUITES, TPC_SUITES, Options
from benchmarks.processes import EngineError, Processes
from benchmarks.report import Result
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Job:
    workload: Workload
    expected: answers.Fingerprint


def run(options: Options) -> int:
    """Returns the exit status: 1 if an engine failed or gave a wrong answer."""
    if options.bin and not os.access(options.bin, os.X_OK):
        sys.exit(f"Cannot run {options.bin}.")
    is_tpc = options.suite in TPC_SUITES
    warehouse = tpc.warehouse(options.suite, options.scale, options.cache) if is_tpc else data.warehouse(options)
    folders = {kind: tables.folder(warehouse, options.rows) for kind in options.kinds if kind in SUITES["tables"]}
    if is_tpc:
        queries = tpc.queries(options.suite, options.cache)
        workloads = [Workload.of_query(kind, queries[kind], warehouse) for kind in options.kinds]
    else:
        workloads = [Workload.load(kind, folders.get(kind), options.rows) for kind in options.kinds]
    jobs = [Job(each, answers.expected(each, warehouse, options.cores, options.memory)) for each in workloads]
    if options.prepare:
        print(warehouse)
        return 0
    programs = {name: engines.install(name, options) for name in options.engines}
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])

    results: list[Result] = []
    for name, program in programs.items():
        for folder in {warehouse, *folders.values()}:
            data.read_into_page_cache(folder)
        able = [job for job in jobs if job.workload.kind in ENGINES[name]]
        done: list[Result] = []
        while len(done) < len(able):
            done += session(name, program, able[len(done) :], warehouse, options)
        results += done
    print(report.tables(results, options))
    if options.json:
        report.save(results, options, options.json)
    return int(any(result.fault for result in results))


def session(name: str, program: str, jobs: list[Job], warehouse: Path, options: Options) -> list[Result]:
    """Starts the engine, and runs jobs until they are done or one fails, after which the engine cannot be trusted."""
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="work-", dir=options.cache) as work:
        processes = Processes(Path(work))
        try:
            with processes.deadline(options.timeout):
                engine = engines.start(name, program, warehouse, options, processes)
            for job in jobs:
                results.append(
                    measure(Result(name, job.workload.kind, engine.version), engine, job, processes, options)
                )
                show(results[-1])
        except EngineError as error:
            results.append(Result(name, jobs[len(results)].workload.kind, fault=str(error)))
            show(results[-1])
        finally:
            processes.stop()
    return results


def measure(result: Result, engine: engines.Engine, job: Job, processes: Processes, options: Options) -> Result:
    output = processes.work / "output"
    while len(result.runs) < options.repeat and not result.fault:
        if job.workload.tables and job.workload.kind == "merge":
            tables.link_copy(job.workload.tables / "events_delta", output)
        with processes.deadline(options.timeout), processes.peak_memory() as peak:
            started = time.perf_counter()
            engine.run(job.workload, output)
            result.runs.append(time.perf_counter() - started)
        result.peak_bytes = max(result.peak_bytes, peak.bytes)
        result.peak_process_bytes = max(result.peak_process_bytes, peak.process_bytes)
        if fault := answers.fault(job.workload, output, job.expected):
            result.fault = f"the result {fault}"
        shutil.rmtree(output, ignore_errors=True)
    return result


def show(result: Result) -> None:
    outcome = result.fault or f"{result.seconds:.2f} s, {result.peak_bytes / 2**30:.2f} GB"
    print(f"{result.engine}, {result.kind}: {outcome}", file=sys.stderr)
