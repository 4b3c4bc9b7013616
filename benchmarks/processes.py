"""The processes of one engine: starting them, reading their replies, measuring their memory and ending them."""

import os
import resource
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

SAMPLE_SECONDS = 0.1
T = TypeVar("T")


class EngineError(Exception):
    """An engine crashed, failed a job or ran out of time."""


@dataclass
class Peak:
    bytes: int = 0
    process_bytes: int = 0

    def observe(self, sizes: list[int]) -> None:
        self.bytes, self.process_bytes = max(self.bytes, sum(sizes)), max([self.process_bytes, *sizes])


class Processes:
    """They share a work folder, a log of their errors, and a token that only they know."""

    def __init__(self, work: Path) -> None:
        self.work = work
        self.log = work / "stderr.log"
        self.environment = os.environ | {"TZ": "UTC", "TMPDIR": str(work), "HEADRACE_TOKEN": secrets.token_hex(16)}
        self.started: list[subprocess.Popen[str]] = []
        self.timed_out = False

    def start(self, command: Sequence[object]) -> "subprocess.Popen[str]":
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.work,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self.started.append(process)
        return process

    def run(self, command: Sequence[object]) -> str:
        """The output of a command that must succeed."""
        process = self.start(command)
        output, _ = process.communicate()
        self.started.remove(process)
        if process.returncode:
            raise self.failure(process)
        return output

    def reply(self, process: "subprocess.Popen[str]", prefix: str) -> str:
        """The rest of the next line of output that starts with `prefix`."""
        for line in process.stdout or ():
            if line.startswith(prefix):
                return line.removeprefix(prefix).strip()
        raise self.failure(process)

    def await_logged(self, process: "subprocess.Popen[str]", text: str, times: int) -> None:
        while self.log.read_text(errors="replace").count(text) < times:
            if process.poll() is not None:
                raise self.failure(process)
            time.sleep(SAMPLE_SECONDS)

    def failure(self, process: "subprocess.Popen[str]") -> EngineError:
        if self.timed_out:
            return EngineError("ran out of time")
        last_lines = self.log.read_text(errors="replace").strip().splitlines()[-4:]
        return EngineError(f"exit {process.wait()}: {' '.join(line.strip() for line in last_lines)[-600:]}")

    def stop(self) -> None:
        for process in list(self.started):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[None]:
        def expire() -> None:
            self.timed_out = True
            self.stop()

        timer = threading.Timer(seconds, expire)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def of_each(self, measure: Callable[[psutil.Process], T]) -> list[T]:
        values = []
        for process in list(self.started):
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                values += [measure(member) for member in [parent, *parent.children(recursive=True)]]
        return values

    def resident_bytes(self) -> list[int]:
        return self.of_each(lambda process: process.memory_info().rss)

    def cpu_seconds(self) -> float:
        """What the running processes have used so far, and all that have ended."""
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        return ended.ru_utime + ended.ru_stime + sum(self.of_each(lambda process: float(sum(process.cpu_times()[:2]))))

    @contextmanager
    def peak_memory(self) -> Iterator[Peak]:
        """Samples the resident memory of the processes."""
        peak, finished = Peak(), threading.Event()
        peak.observe(self.resident_bytes())

        def sample() -> None:
            while not finished.wait(SAMPLE_SECONDS):
                peak.observe(self.resident_bytes())

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            yield peak
        finally:
            finished.set()
            sampler.join()
