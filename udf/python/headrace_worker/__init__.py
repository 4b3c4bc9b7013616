"""The process that runs a job's Python functions. It serves one partition after another, until the engine leaves.

Its arguments are the folder of the job's `--py-files` and further folders of modules.
"""

import os
import signal
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path

from .channel import END, ERROR, Channel


def main() -> None:
    channel = Channel()
    threading.Thread(target=die_with_parent, args=(os.getppid(),), daemon=True).start()
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    files, folders = sys.argv[1:]
    archives = sorted(str(path) for path in Path(files).iterdir() if path.suffix != ".py")
    sys.path[1:1] = [files, *archives, *filter(None, folders.split(os.pathsep)), os.getcwd()]
    while True:
        _, description = channel.receive()
        try:
            # Here, so that a missing library is reported like any other error.
            from .shapes import serve

            serve(description, channel)
        except BaseException as error:
            channel.send(ERROR, users_traceback(error).encode(errors="replace"))
            while True:
                channel.receive()
        channel.send(END, b"")


def die_with_parent(parent: int) -> None:
    """A busy worker would not notice that its socket has closed."""
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)


def users_traceback(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [frame for frame in summary.stack if Path(frame.filename).parent != Path(__file__).parent]
    text = "".join(summary.format())
    if isinstance(error, ModuleNotFoundError):
        text += f"Install the module for {sys.executable}, or send it with --py-files."
    return text
