"""Makes and inspects Seeknal projects."""

import json

import pyarrow.parquet as pq
from deltalake import DeltaTable


def write(folder, files):
    """A dict is written as JSON, which is YAML too."""
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        file.write_bytes(text if isinstance(text, bytes) else text.encode())


def rows_of(table):
    return sorted(zip(*(column.to_pylist() for column in table.columns), strict=True), key=repr)


def delta_rows(path, *columns):
    return rows_of(DeltaTable(path).to_pyarrow_table(columns=list(columns) or None))


class Project:
    def __init__(self, headrace):
        self.headrace, self.root, self.run = headrace, headrace.cwd, headrace.run
        self.write({"seeknal.yml": "name: shop\n"})

    def write(self, files):
        write(self.root, files)
        return self

    def source(self, name, content, file=None, **keys):
        file = file or f"data/{name}.csv"
        node = {"name": name, "source": "csv", "table": file} | keys
        return self.write({file: content, f"seeknal/sources/{name}.yml": node})

    def transform(self, name, inputs, sql, **keys):
        return self.write({f"seeknal/transforms/{name}.yml": {"name": name, "inputs": inputs, "sql": sql} | keys})

    def apply(self, *words, **options):
        """The nodes that ran."""
        lines = self.run("apply", *words, **options).stderr.splitlines()
        ends = [line.split(": ", 1) for line in lines if line.startswith("[") and ": " in line]
        return sorted(node.split()[-1] for node, how in ends if not how.startswith(("failed", "skipped")))

    def fault(self, *words, status=2, **options):
        return self.run(*(words or ["apply"]), status=status, **options).stderr

    def table(self, node):
        return pq.read_table(self.root / "target" / "intermediate" / f"{node.replace('.', '_', 1)}.parquet")

    def rows(self, node):
        return rows_of(self.table(node))

    def statuses(self):
        nodes = json.loads((self.root / "target" / "run_state.json").read_text())["nodes"]
        return {node: entry["status"] for node, entry in nodes.items()}
