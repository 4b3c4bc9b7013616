"""Saved Flows: a YAML file for each, in `_flows` in the warehouse."""

import os
import uuid
from pathlib import Path
from urllib.parse import quote, unquote, urlparse

from ._binary import HeadraceError
from ._session import session


def folder() -> Path:
    warehouse = session().conf.get("spark.sql.warehouse.dir")
    address = urlparse(warehouse)
    if address.scheme not in ("", "file"):
        raise HeadraceError(f"Flows can be saved only in a warehouse that is a folder, not in {warehouse}.")
    return Path(unquote(address.path) if address.scheme else warehouse) / "_flows"


def file_of(name: str) -> Path:
    return folder() / f"{quote(name, safe='')}.yaml"


def save(name: str, text: str, *, replace: bool) -> None:
    """Readers see the whole file or none. Without `replace`, an existing one stays."""
    file = file_of(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_text(text, encoding="utf-8")
        (os.replace if replace else os.link)(draft, file)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


def names() -> list[str]:
    return sorted(unquote(file.stem) for file in folder().glob("*.yaml"))
