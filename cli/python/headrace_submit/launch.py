"""What `headrace` tells a program about where it runs."""

from __future__ import annotations

import importlib
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Launch:
    # A private folder, which holds this package and is on the module path.
    folder: str
    address: str
    token: str = field(repr=False)
    # The certificate that a cluster under TLS is checked against.
    authority: str | None
    master: str
    is_embedded: bool
    cores: int
    # From `--name`, which wins over the program's `appName`.
    name: str | None
    settings: dict[str, str] = field(repr=False)
    files: list[str]
    program_folder: str | None = None
    working_dir: str | None = None
    # The environment before the program could change it.
    variables: dict[str, str] = field(default_factory=dict, repr=False)

    def make_importable(self, file: str) -> None:
        """A module is copied, since its neighbours are not sent to the workers."""
        if file.endswith(".py"):
            shutil.copy(file, self.folder)
        else:
            sys.path.insert(1, str(Path(file).resolve()))
        importlib.invalidate_caches()
