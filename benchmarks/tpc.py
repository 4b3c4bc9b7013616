"""TPC-H and TPC-DS: `tpcgen-cli` makes the data, and the queries are those that Sail's package carries."""

import re
import subprocess
from pathlib import Path

from benchmarks import environments
from benchmarks.data import made_once

VIEW = re.compile(r"create\s+view\s+(?P<head>.*?)\s+as\s+(?P<body>.*)", re.IGNORECASE | re.DOTALL)


def warehouse(suite: str, scale: float, cache: Path) -> Path:
    """A folder with a folder of Parquet for each table of `tpch` or `tpcds`. It is made on first use."""

    def generate(into: Path) -> None:
        generator = environments.file_of("tpcgen", "tpcgen-cli", "bin/tpcgen-cli", cache)
        subprocess.run([generator, suite, "parquet", f"-s={scale:g}", f"--output-dir={into}", "--quiet"], check=True)
        for file in list(into.glob("*.parquet")):
            (into / file.stem).mkdir()
            file.rename(into / file.stem / "part-00000.parquet")

    return made_once(cache / f"{suite}-sf{scale:g}", generate)


def queries(suite: str, cache: Path) -> dict[str, str]:
    """Each query's Spark SQL, by name: `q1`, `q2` and so on, or `q14a` and `q14b` where there are two."""
    folder = environments.file_of("sail", "pysail", f"data/{suite}/queries/q1.sql", cache).parent
    found = {}
    for file in sorted(folder.glob("q*.sql"), key=lambda file: int(file.stem[1:])):
        text = re.sub(r"(?m)^--.*", "", file.read_text())
        statements = [statement.strip() for statement in text.split(";") if statement.strip()]
        if view := VIEW.fullmatch(statements[0]):
            statements = [f"WITH {view['head']} AS ({view['body']})\n{statements[1]}"]
        for letter, statement in zip("ab", statements, strict=False):
            found[file.stem + (letter if len(statements) > 1 else "")] = statement
    return found
