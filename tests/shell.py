"""Runs command lines as a user types them: in bash, beside a copy of the examples, with an empty home folder."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile

from harness import BINARY, ROOT, environment

RESULTS = shutil.ignore_patterns("out", "target", "spark-warehouse", "__pycache__")


class Shell:
    """Use it in a `with`, which ends whatever the commands have left running."""

    def __init__(self, folder, **variables):
        self.root, self.programs, self.groups = folder / "checkout", folder / "bin", []
        shutil.copytree(ROOT / "examples", self.root / "examples", ignore=RESULTS)
        self.programs.mkdir()
        self.install("headrace", f'exec {shlex.quote(os.path.abspath(BINARY))} "$@"')
        own = {name: None for name in os.environ if name.startswith("XDG_")} | {
            "HOME": folder / "home",
            "PATH": os.pathsep.join([str(self.programs), os.path.dirname(sys.executable), os.environ["PATH"]]),
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": None,
            "HEADRACE_TOKEN": None,
        }
        self.variables = environment(**(own | variables))

    def install(self, name, script):
        (self.programs / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (self.programs / name).chmod(0o755)

    def run(self, script):
        # Files, since a process in the background would keep a pipe open.
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            command = ["bash", "-e", "-o", "pipefail", "-c", script]
            process = subprocess.Popen(command, cwd=self.root, env=self.variables, process_group=0, **streams)
            self.groups.append(process.pid)
            status = process.wait(timeout=300)
            if not self._signal(process.pid, 0):
                self.groups.pop()
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(script, status, stdout.read(), stderr.read())

    def output(self, script):
        done = self.run(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    @staticmethod
    def _signal(group, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)
            return True
        return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for group in self.groups:
            self._signal(group, signal.SIGKILL)
