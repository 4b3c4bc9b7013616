"""The packages of a Python node's script block."""

import os
import zipfile
from pathlib import Path

from programs import VARIABLES
from projects import Project

UV = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "headrace/uv/bin")
NODE = """# /// script
# dependencies = ["greeting==1.0", "seeknal"]
# ///
import greeting
import pyarrow as pa
from seeknal.pipeline import transform

@transform
def t():
    return pa.table({"word": [greeting.WORD]})
"""


def write_wheel(folder, name, files):
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        about = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n", "RECORD": ""}
        about["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        for path, text in (files | {f"{name}-1.0.dist-info/{file}": text for file, text in about.items()}).items():
            wheel.writestr(path, text)


def test_uv_provides_them(embedded, tmp_path):
    """Its only index is a folder. The packages that every node gets are empty there, so the test's own show through."""
    write_wheel(tmp_path, "greeting", {"greeting.py": "WORD = 'hello'"})
    for name in "duckdb", "pandas", "pyarrow":
        write_wheel(tmp_path, name, {})
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{tmp_path}']\ncache-dir = '{tmp_path}/cache'\n")
    project = Project(embedded).write({"seeknal/pipelines/t.py": NODE})
    assert "No module named 'greeting'" in project.fault(env=VARIABLES | {"PATH": "/nowhere"})
    embedded.env = VARIABLES | {"PATH": UV, "UV_CONFIG_FILE": tmp_path / "uv.toml", "UV_OFFLINE": 1}
    project.apply()
    assert project.rows("transform.t") == [("hello",)]
    assert "greeting" in project.write({"seeknal/pipelines/t.py": NODE.replace("1.0", "2.0")}).fault()
