"""Runs a classic PySpark program on Headrace, by making PySpark's Connect client stand in for the JVM.

`headrace submit` calls `main`. The `headrace` package calls `install`, in a program that Python itself has started.
"""

from __future__ import annotations

import json
import os
import runpy
import signal
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any

from .launch import Launch

# A terminal sends Ctrl-C to this process, and then `headrace` passes it on.
ECHO_SECONDS = 2


def install(launch: Launch) -> None:
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    # `df.name` and `df["name"]` then fail for an unknown column, as they do in classic PySpark.
    os.environ.setdefault("PYSPARK_VALIDATE_COLUMN_NAME_LEGACY", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    # The Connect client would say this in every program, even one that makes no use of pandas.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    launch.variables = dict(os.environ)
    # The client recurses once for each step of a DataFrame, which classic PySpark does not.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 20_000))
    try:
        import pyspark.sql.connect.session  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f"{sys.executable} lacks PySpark's Connect client ({error}). Install it with "
            "`pip install 'pyspark[connect]'`, or name another Python in PYSPARK_PYTHON."
        ) from None
    from . import classic, delta_tables, session

    session.install(launch)
    classic.install()
    delta_tables.install()


def main() -> None:
    """The arguments are the launch's file, the program, and the program's own."""
    handover = Path(sys.argv[1])
    launch = Launch(**json.loads(handover.read_bytes()))
    handover.unlink()
    del sys.argv[:2]
    # As with `spark-submit`, `__file__` and relative paths keep their meaning if the program changes its folder.
    sys.argv[0], launch.working_dir = os.path.abspath(sys.argv[0]), os.getcwd()
    launch.program_folder = str(Path(sys.argv[0]).resolve().parent)
    sys.path.insert(0, launch.program_folder)
    stop_on_signals()
    try:
        install(launch)
    except ImportError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    for file in launch.files:
        launch.make_importable(file)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != sys.argv[0]:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        if isinstance(error, ModuleNotFoundError) and error.name:
            print(missing_module_advice(error.name.partition(".")[0]), file=sys.stderr)
        sys.exit(1)


def missing_module_advice(name: str) -> str:
    if name == "seeknal":
        return "Change `seeknal` to `headrace` in the program's imports."
    if name == "headrace":
        return f"The Python API comes with Headrace's wheel. Install that for {sys.executable}."
    return f"Install it for {sys.executable}, give it with --py-files, or name another Python in PYSPARK_PYTHON."


def stop_on_signals() -> None:
    last, parent = -float("inf"), os.getppid()

    def interrupt_queries() -> None:
        if session := sys.modules.get(f"{__name__}.session"):
            session.interrupt_all()

    def on_signal(*_: Any) -> None:
        nonlocal last
        if time.monotonic() - last > ECHO_SECONDS:
            last = time.monotonic()
            # The program may wait for threads that are themselves waiting for queries.
            threading.Thread(target=interrupt_queries, daemon=True).start()
            raise KeyboardInterrupt

    def die_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        threading.Timer(ECHO_SECONDS, os._exit, [1]).start()
        interrupt_queries()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    threading.Thread(target=die_with_parent, daemon=True).start()
