"""Imports one file of a project, and lists its nodes or runs one.

Headrace copies this package to a folder, adds `request.json`, starts this file and reads `answer.json`.
"""

import dataclasses
import importlib.util
import inspect
import json
import os
import re
import shutil
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

FOLDER = Path(__file__).parent
PACKAGE = "_headrace_pipeline"
SCRIPT_BLOCK = re.compile(r"^# /// script\s*$(.*?)^# ///\s*$", re.MULTILINE | re.DOTALL)


def restart_under_uv(file: Path) -> None:
    """Does not return if the file lists packages (PEP 723) and `uv` is there to provide them."""
    uv, block = shutil.which("uv"), SCRIPT_BLOCK.search(file.read_text(encoding="utf-8-sig"))
    if not uv or not block or "--provided" in sys.argv:
        return
    import tomllib

    script = tomllib.loads("\n".join(line[2:] for line in block[1].splitlines()))
    listed = [each for each in script.get("dependencies", []) if not re.match(r"(seeknal|headrace)(?![\w-])", each)]
    if listed:
        packages = [f"--with={each}" for each in [*listed, "duckdb", "pandas", "pyarrow"]]
        python = f"--python={script.get('requires-python', sys.executable)}"
        os.execv(uv, [uv, "run", "--quiet", "--no-project", python, *packages, "python", "-B", __file__, "--provided"])


def load(name: str, file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def provide_package() -> Any:
    """Makes this package `seeknal.pipeline` and `headrace.pipeline`, and leaves the rest of either alone."""
    package = load(PACKAGE, FOLDER / "__init__.py")
    for parent in ("seeknal", "headrace"):
        # A project's own `seeknal` folder is found as a package without a file.
        spec = importlib.util.find_spec(parent)
        top = importlib.import_module(parent) if spec else sys.modules.setdefault(parent, ModuleType(parent))
        vars(top).setdefault("__path__", [])
        vars(top)["pipeline"] = package
        for name, module in list(sys.modules.items()):
            if name.split(".")[0] == PACKAGE:
                sys.modules[name.replace(PACKAGE, f"{parent}.pipeline", 1)] = module
    return package


def save(result: Any, output: str) -> None:
    if type(result).__name__ == "DuckDBPyRelation":
        result.write_parquet(output)
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    if type(result).__module__.startswith("pandas") and hasattr(result, "columns"):
        # An index that has a name, as after `groupby`, holds data.
        is_named = any(name is not None and name not in result.columns for name in result.index.names)
        result = pa.Table.from_pandas(result.reset_index() if is_named else result, preserve_index=False)
    elif hasattr(result, "__arrow_c_stream__"):
        result = pa.table(result)
    else:
        kind = type(result).__name__
        raise TypeError(f"The node returned {kind}, not a pandas DataFrame, an Arrow table or a DuckDB relation.")
    pq.write_table(result, output, coerce_timestamps="us", allow_truncated_timestamps=True, store_schema=False)


def plain(value: Any) -> Any:
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return vars(value) if is_record else str(value)


def answer(request: dict[str, Any]) -> Any:
    file = Path(request["file"]).absolute()
    restart_under_uv(file)
    sys.path[:1] = [str(file.parent), os.getcwd()]
    package = provide_package()
    module = load(f"_headrace_node_{file.stem}", file)
    # Another file of nodes that this one imports lists its own.
    nodes = [node for node in package.decorators.NODES if node.function.__module__ == module.__name__]
    if "run" not in request:
        return [node.described() for node in nodes]
    run = request["run"]
    node = next(node for node in nodes if node.id == run["id"])
    context = package.PipelineContext(run["inputs"], node.params | run["params"])
    save(node.function(context) if inspect.signature(node.function).parameters else node.function(), run["output"])
    return None


def main() -> None:
    try:
        reply = {"result": answer(json.loads((FOLDER / "request.json").read_text(encoding="utf-8")))}
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith((str(FOLDER), "<frozen"))]
        lines = traceback.format_exception_only(error) + traceback.format_list(own)
        if isinstance(error, ModuleNotFoundError):
            lines.insert(1, f"Install it for {sys.executable}, or name another Python in PYSPARK_PYTHON.\n")
        reply = {"error": "".join(lines).rstrip()}
    (FOLDER / "answer.json").write_text(json.dumps(reply, default=plain), encoding="utf-8")


if __name__ == "__main__":
    main()
