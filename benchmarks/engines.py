"""Starts each engine, and gives a way to run a workload on it."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks import environments, worker
from benchmarks.options import ROOT, Options
from benchmarks.processes import Processes
from benchmarks.workloads import Workload

DATAFRAMES = Path(__file__).with_name("dataframes.py")


@dataclass(frozen=True)
class Engine:
    version: str
    # Writes the workload's result to a new folder, or merges into the table there.
    run: Callable[[Workload, Path], object]


def install(name: str, options: Options) -> str:
    """The program that runs the engine: Headrace's binary, or an interpreter that has the peer."""
    family = name.removesuffix("-pyspark").removesuffix("-cluster")
    if family != "headrace":
        return environments.python_with(family, options.cache) if family in environments.PACKAGES else sys.executable
    if options.bin:
        return str(options.bin)
    command = ["cargo", "build", "--release", "--message-format", "json-render-diagnostics"]
    messages = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    executables = (json.loads(message).get("executable") for message in messages)
    return next(str(path) for path in executables if path and Path(path).name == "headrace")


def start(name: str, program: str, warehouse: Path, options: Options, processes: Processes) -> Engine:
    if name in ("headrace", "headrace-pyspark"):
        where = ["--master", f"local[{options.cores}]", "--memory", f"{options.memory}g"]
    elif name in ("headrace-cluster", "headrace-cluster-pyspark"):
        where = ["--master", start_cluster(program, options, processes)]
    else:
        return start_peer(name, program, warehouse, options, processes)
    settings = [f"--conf={setting}" for setting in [f"spark.sql.warehouse.dir={warehouse}", *options.conf]]

    def submit(workload: Workload, output: Path) -> str:
        target = f"--param=target={output}" if workload.kind == "merge" else f"--output={output}"
        tables = [f"--param=tables={workload.tables}"] if workload.tables else []
        return processes.run([program, "submit", workload.file, target, *tables, *where, *settings])

    run = start_dataframes([program, "submit", *where, *settings], processes) if name.endswith("-pyspark") else submit
    return Engine(processes.run([program, "--version"]).split()[-1], run)


def start_dataframes(submit: list[str], processes: Processes) -> Callable[[Workload, Path], str]:
    program = processes.start([*submit, f"--conf=spark.pyspark.python={sys.executable}", DATAFRAMES])
    processes.reply(program, "ready")

    def run(workload: Workload, output: Path) -> str:
        print(workload.kind, output, file=program.stdin, flush=True)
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

    def run(workload: Workload, output: Path) -> str:
        job = worker.Job(workload.sql, str(output), workload.source, str(workload.tables))
        print(json.dumps(asdict(job)), file=peer.stdin, flush=True)
        return processes.reply(peer, "done")

    return Engine(processes.reply(peer, "ready"), run)
