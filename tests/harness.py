"""Drives the headrace binary, embedded or on a cluster of real processes."""

import json
import os
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

import pyarrow as pa

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BINARY = os.environ.get("HEADRACE_BIN", str(TARGET / "release" / "headrace"))
TOKEN = "a-token-for-tests"


def environment(**changes):
    """This process's variables, less any that would point a job at somebody's cluster or cloud."""
    foreign = ("HEADRACE_", "AWS_", "AZURE_", "GOOGLE_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    merged = kept | {"TZ": "UTC", "HEADRACE_TOKEN": TOKEN, "AWS_EC2_METADATA_DISABLED": "true"} | changes
    return {name: str(value) for name, value in merged.items() if value is not None}


def conf_flags(conf):
    return [word for name, value in (conf or {}).items() for word in ("--conf", f"{name}={value}")]


def wait_until(condition, seconds=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


class Headrace:
    """Runs commands in the folder `cwd`, on `master` if there is one."""

    wrapper = ()

    def __init__(self, cwd, master=None, conf=None, env=None):
        self.cwd, self.master, self.conf, self.env = Path(cwd), master, conf or {}, env or {}

    def start(self, *words, conf=None, env=None, **options):
        command = [*self.wrapper, BINARY, *map(str, words)]
        if words[0] in ("sql", "submit"):
            command += conf_flags(self.conf | (conf or {}))
        variables = environment(**({"HEADRACE_MASTER": self.master} | self.env | (env or {})))
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.cwd, env=variables, **(pipes | options))

    def run(self, *words, status=0, binary=False, **options):
        """Run to the end, and insist on the exit `status` unless that is None."""
        process = self.start(*words, **options)
        try:
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
        done = subprocess.CompletedProcess(
            words, process.returncode, stdout if binary else stdout.decode(), stderr.decode()
        )
        assert status in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
        return done

    def sql(self, text, *words, **options):
        """The last statement's result, as an Arrow table."""
        done = self.run("sql", "-e", text, "--format", "arrow", *words, binary=True, **options)
        return pa.ipc.open_stream(done.stdout).read_all()

    def rows(self, text, *words, **options):
        """The last statement's rows, as tuples."""
        return list(zip(*(column.to_pylist() for column in self.sql(text, *words, **options).columns), strict=True))

    def error(self, text, *words, **options):
        """The message of SQL that must fail."""
        done = self.run("sql", "-e", text, *words, status=None, **options)
        assert done.returncode in (1, 2), f"exit {done.returncode}: {done.stdout}{done.stderr}"
        return done.stderr

    def submit(self, flow, *words, **options):
        """Run a Flow that is given as a dict or as YAML text."""
        (self.cwd / "flow.yaml").write_text(flow if isinstance(flow, str) else json.dumps(flow), encoding="utf-8")
        return self.run("submit", "flow.yaml", *words, **options)

    def jobs(self, *words):
        return json.loads(self.run("jobs", *words, "--format", "json").stdout)


class Cluster:
    """A scheduler and one-core executors with separate work folders. Use it in a `with`."""

    def __init__(self, folder, executors=2, conf=None, env=None, memory="1g"):
        self.folder, self.memory = Path(folder), memory
        self.flags, self.variables = conf_flags(conf), environment(**(env or {}))
        self.processes, self.executors = [], []
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self.scheduler = self._start("scheduler", "scheduler", "--port", "0", "--http-port", "0")
            line = self.scheduler.stdout.readline()
            assert line, self.log("scheduler")
            self.master = line.split()[-1]
            self.http = next(
                word for word in self.log("scheduler").split() if word.startswith(("http://", "https://"))
            ).rstrip(".")
            for _ in range(executors):
                self.add_executor()
        except BaseException:
            self.stop()
            raise

    def _start(self, name, *words):
        with open(self.folder / f"{name}.log", "wb") as log:
            command = [BINARY, *map(str, words), *self.flags]
            options = {
                "cwd": self.folder,
                "env": self.variables,
                "stdout": subprocess.PIPE,
                "stderr": log,
                "text": True,
            }
            self.processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, **options))
        return self.processes[-1]

    def add_executor(self, cores=1):
        name = f"executor{len(self.executors)}"
        sizes = ["--cores", cores, "--memory", self.memory, "--work-dir", self.folder / name]
        self.executors.append(self._start(name, "executor", "--master", self.master, *sizes))
        wait_until(lambda: "Joined" in self.log(name))

    def work_files(self):
        return [path for path in self.folder.glob("executor*/*/**/*") if path.is_file() and path.suffix != ".lock"]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def get(self, path):
        with urllib.request.urlopen(self.http + path, timeout=10) as reply:
            return reply.read().decode()

    def stop(self):
        for process in self.processes:
            process.send_signal(signal.SIGKILL)
            process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
