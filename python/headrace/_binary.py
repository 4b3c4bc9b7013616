"""Finds and runs the `headrace` command."""

import importlib.metadata
import os
import shutil
import subprocess
from collections.abc import Sequence


class HeadraceError(RuntimeError):
    """The command is missing, or has failed."""


def path() -> str:
    """`HEADRACE_BIN`, else the binary that came with this package, else the one on the path."""
    found = os.environ.get("HEADRACE_BIN") or _installed() or shutil.which("headrace")
    if found is None:
        raise HeadraceError("There is no `headrace` command. Install the wheel, or name the binary in HEADRACE_BIN.")
    return found


def run(args: Sequence[str]) -> bytes:
    """What the command prints."""
    done = subprocess.run([path(), *args], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise HeadraceError(done.stderr.decode(errors="replace").strip())
    return done.stdout


def _installed() -> str | None:
    try:
        files = importlib.metadata.files("headrace") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((os.path.normpath(file.locate()) for file in files if file.name == "headrace"), None)
