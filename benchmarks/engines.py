"""Starts each engine, and gives a way to run a workload on it."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks import environments, worker
from benchmarks.options import DOORS, ROOT, Options
from benchmarks.processes import Processes
from benchmarks.workloads import Workload

PROGRAMS = {"PySpark": "dataframes.py", "Python Flow": "python_flows.py"}


class Stopped(Exception):
    """Spark gave up a job at its cap, and is ready for the next."""


@dataclass(frozen=True)
class Engine:
    version: str
    # Writes the workload's result to a new folder, or merges into the table there.
    run: Callable[[Workload, Path], object]


def install(name: str, options: Options) -> str:
    """The program that runs the engine: Headrace's binary, or an interpreter that has the peer."""
    if name not in DOORS:
        family = name.removesuffix("-cluster")
        return environments.python_with(family, options.cache) if family in environments.PACKAGES else sys.executable
    if options.bin:
        return str(options.bin)
    command = ["cargo", "build", "--release", "--message-format", "json-render-diagnostics"]
    messages = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    executables = (json.loads(message).get("executable") for message in messages)
    return next(str(path) for path in executables if path and Path(path).name == "headrace")


def start(name: str, program: str, warehouse: Path, options: Options, processes: Processes) -> Engine:
    if name not in DOORS:
        return start_peer(name, program, warehouse, options, processes)
    where = ["--master", f"local[{options.cores}]", "--memory", f"{options.memory}g"]
    if "-cluster" in name:
        where = ["--master", start_cluster(program, options, processes)]
    settings = [f"--conf={setting}" for setting in [f"spark.sql.warehouse.dir={warehouse}", *options.conf]]

    def submit(workload: Workload, output: Path) -> str:
        has_target = workload.sink or workload.kind == "merge"
        target = f"--param=target={workload.target(output)}" if has_target else f"--output={output}"
        tables = [f"--param=tables={workload.tables}"] if workload.tables else []
        return processes.run([program, "submit", workload.file, target, *tables, *where, *settings])

    def submit_sql(workload: Workload, output: Path) -> None:
        script = processes.work / "job.sql"
        script.write_text(workload.sql.replace("FROM source", f"FROM parquet.`{(workload.source or {})['value']}`"))
        processes.run([program, "submit", script, f"--output={output}", *where, *settings])

    def apply(workload: Workload, output: Path) -> None:
        result = write_project(workload, processes.work)
        processes.run([program, "apply", "--full", *where, *settings])
        result.rename(output)

    version, door = processes.run([program, "--version"]).split()[-1], DOORS[name]
    if door in PROGRAMS:
        return Engine(version, start_program([program, "submit", *where, *settings], PROGRAMS[door], processes))
    doors: dict[str, Callable[[Workload, Path], object]] = {"Flow": submit, "SQL": submit_sql, "project": apply}
    return Engine(version, doors[door])


def write_project(workload: Workload, root: Path) -> Path:
    """A source and a transform. Returns where the transform's result will be."""
    sql = workload.sql.replace("FROM source", "FROM __THIS__")
    files = {
        "seeknal.yml": {"name": "bench"},
        "seeknal/sources/rows.yml": {"name": "rows", "source": "parquet", "table": (workload.source or {})["value"]},
        "seeknal/transforms/result.yml": {"name": "result", "inputs": ["source.rows"], "sql": sql},
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(json.dumps(content))
    return root / "target" / "intermediate" / "transform_result.parquet"


def start_program(submit: list[str], name: str, processes: Processes) -> Callable[[Workload, Path], str]:
    processes.environment["PYTHONPATH"] = str(ROOT / "python")
    program = processes.start([*submit, f"--conf=spark.pyspark.python={sys.executable}", ROOT / "benchmarks" / name])
    processes.reply(program, "ready")

    def run(workload: Workload, output: Path) -> str:
        job = {"kind": workload.kind, "file": str(workload.file), "source": workload.source, "output": str(output)}
        print(json.dumps(job), file=program.stdin, flush=True)
        return processes.reply(program, "done")

    return run


def start_cluster(binary: str, options: Options, processes: Processes) -> str:
    """Starts a scheduler and a one-core executor for each core, and returns the scheduler's URL."""
    scheduler = processes.start([binary, "scheduler", "--port", 0, "--http-port", 0])
    master = processes.reply(scheduler, "Listening on ")
    share = ["--cores", 1, "--memory", f"{options.memory * 1024 // options.cores}m"]
    for number in range(options.cores):
        work_dir = processes.work / f"executor-{number}"
        executor = processes.start([binary, "executor", "--master", master, *share, "--work-dir", work_dir])
        processes.await_logged(executor, "Joined", times=number + 1)
    return master


def start_peer(name: str, python: str, warehouse: Path, options: Options, processes: Processes) -> Engine:
    peer = processes.start([python, worker.__file__, name, warehouse, options.cores, options.memory, processes.work])

    def run(workload: Workload, output: Path) -> None:
        target, tables = workload.target(output), str(workload.tables)
        job = worker.Job(workload.sql, target, workload.source, tables, workload.sink, workload.cap)
        print(json.dumps(asdict(job)), file=peer.stdin, flush=True)
        if processes.reply(peer, "done") == "stopped":
            raise Stopped

    return Engine(processes.reply(peer, "ready"), run)
