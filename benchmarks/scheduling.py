"""Measures a real scheduler under simulated executors, which take tasks over gRPC and compute nothing."""

import argparse
import json
import resource
import statistics
import tempfile
from pathlib import Path

import psutil

from benchmarks.processes import Processes

LATENCY_QUERIES = 15
STAGES = 2
WIDE = "SELECT max(id) FROM range(1000000000000)"
SHUFFLE = "SELECT id % 1000000, count(*) FROM range(1000000000000) GROUP BY 1"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scheduling", description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release/headrace"))
    parser.add_argument("--executors", type=int, default=1000)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--shuffle-partitions", type=int, default=1000, help="on each side of the shuffle")
    parser.add_argument("--task-milliseconds", type=int, default=0)
    return parser.parse_args()


class Simulation:
    def __init__(self, processes: Processes, options: argparse.Namespace) -> None:
        self.processes, self.binary = processes, options.bin.resolve()
        processes.environment["XDG_STATE_HOME"] = str(processes.work)
        scheduler = processes.start([self.binary, "scheduler", "--port", 0, "--http-port", 0, "--connect-port", 0])
        processes.environment["HEADRACE_MASTER"] = processes.reply(scheduler, "Listening on")
        self.scheduler = psutil.Process(scheduler.pid)
        flags = ["--executors", options.executors, "--task-milliseconds", options.task_milliseconds, "--stages", STAGES]
        executors = processes.start([self.binary, "simulate-executors", *flags])
        processes.await_logged(executors, "An executor joined.", options.executors)

    def run(self, sql: str, partitions: int) -> tuple[int, float]:
        """The job's tasks, and its time from submission to result, planning included."""
        self.processes.run([self.binary, "sql", "-e", sql, "--conf", f"headrace.partitions={partitions}"])
        job = json.loads(self.processes.run([self.binary, "jobs", "list", "--format", "json"]))[-1]
        return sum(sum(stage["tasks"].values()) for stage in job["stages"]), job["seconds"]

    def row(self, name: str, sql: str, partitions: int) -> str:
        before = sum(self.scheduler.cpu_times()[:2])
        with self.processes.peak_memory() as peak:
            tasks, seconds = self.run(sql, partitions)
        cpu = sum(self.scheduler.cpu_times()[:2]) - before
        return f"| {name} | {tasks:,} | {seconds:.2f} | {tasks / seconds:,.0f} | {cpu:.2f} | {peak.bytes >> 20:,} |"


def main() -> None:
    options = parse()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as work:
        processes = Processes(Path(work))
        try:
            simulation = Simulation(processes, options)
            width = options.shuffle_partitions
            print("| Job | Tasks | Seconds | Tasks a second | Scheduler's CPU seconds | Peak MiB, both processes |")
            print("| --- | ---: | ---: | ---: | ---: | ---: |")
            print(simulation.row("One wide stage", WIDE, options.tasks), flush=True)
            print(simulation.row(f"A shuffle of {width:,} by {width:,}", SHUFFLE, width))
            seconds = statistics.median(simulation.run(WIDE, 2)[1] for _ in range(LATENCY_QUERIES))
            print(f"\nA job of two stages takes {seconds * 1000:.1f} ms, planning included (median).")
        finally:
            processes.stop()


if __name__ == "__main__":
    main()
