"""A project's pipeline, for one timeslice. The `headrace` command reads its files and fills their templates."""

import json
import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from headrace import _binary

from .tables import DeltaLake, Read, StageType, Table, Write
from .timeslice import Timeslice, TimesliceUtcNow

CLASSES: dict[str, type[Table]] = {"read": Read, "delta_lake": DeltaLake, "write": Write}


@dataclass
class TableMapping:
    destination: Table
    # A dict by name, unless there is exactly one.
    source: Table | dict[str, Table]


class Config:
    def __init__(
        self,
        project: str,
        pipeline: str,
        timeslice: Timeslice | None = None,
        config_path: str | os.PathLike[str] | None = None,
    ) -> None:
        folder = Path(config_path or os.environ.get("YETL_CONFIG") or ".").absolute() / project
        settings = yaml.safe_load((folder / f"{project}.yaml").read_text(encoding="utf-8-sig")) or {}
        self.project, self.pipeline, self.timeslice = project, pipeline, timeslice or TimesliceUtcNow()
        self._file = folder / settings.get("pipeline", "pipelines") / f"{pipeline.removesuffix('.yaml')}.yaml"
        described = json.loads(self._submit("--explain", "--format=json"))
        self._tables = {
            f"{each['stage']}.{each['database']}.{each['table']}": CLASSES[each["table_type"]](each)
            for each in described
        }

    @property
    def tables(self) -> "Config":
        """yetl also has the look-ups under this name."""
        return self

    def lookup_table(
        self,
        stage: StageType | str = "*",
        database: str = "*",
        table: str = "*",
        first_match: bool = True,
        **custom_properties: Any,
    ) -> Any:
        """The first table that matches, or else a list of all. The names may have shell wildcards."""
        wanted = f"{getattr(stage, 'value', stage)}.{database}.{table}"
        found = [
            each
            for name, each in self._tables.items()
            if fnmatchcase(name, wanted)
            and all(each.custom_properties.get(key) == value for key, value in custom_properties.items())
        ]
        if not found:
            raise LookupError(
                f"No table matches `{wanted}`{f' with {custom_properties}' if custom_properties else ''}."
            )
        return found[0] if first_match else found

    def get_table_mapping(self, stage: StageType | str, database: str = "*", table: str = "*") -> TableMapping:
        destination = self.lookup_table(stage, database, table)
        sources = [self._tables[name] for name in destination.depends_on]
        by_name = {source.table: source for source in sources}
        if len(by_name) < len(sources):
            by_name = dict(zip(destination.depends_on, sources, strict=True))
        return TableMapping(destination, sources[0] if len(sources) == 1 else by_name)

    def load(self, table: str | None = None, master: str | None = None, conf: dict[str, str] | None = None) -> None:
        """Loads the timeslice into every table, or into the one with the id `table`, as `headrace submit` does."""
        options = {"step": table, "master": master}
        words = [f"--{name}={value}" for name, value in options.items() if value]
        self._submit(*words, *(f"--conf={name}={value}" for name, value in (conf or {}).items()))

    def _submit(self, *words: str) -> bytes:
        period = f"--timeslice={self.timeslice.argument()}"
        return _binary.run(["submit", str(self._file), period, f"--param=project={self.project}", *words])
