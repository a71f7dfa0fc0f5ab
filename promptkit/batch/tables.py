"""The files that a run writes. None is touched until all are whole."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from pydantic_core import to_json

from promptkit.batch.options import CHAT_COLUMNS, PAIR_COLUMNS
from promptkit.errors import MessageError
from promptkit.messages import Json

_NEVER_KEPT = {*PAIR_COLUMNS, *CHAT_COLUMNS} - {"labels"}


class Table(Protocol):
    def write(self, rows: list[Json]) -> None: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...


class JsonLines:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=1 << 18)

    def write(self, rows: list[Json]) -> None:
        for row in rows:
            self._file.write(b"{%b}\n" % b",".join(map(_member, row, row.values())))

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _member(name: str, value: object) -> bytes:
    """One column of a row. pydantic writes numbers far faster, and `json` writes a kept column as it was read."""
    if name in _NEVER_KEPT or (name == "labels" and isinstance(value, list) and set(map(type, value)) == {int}):
        return b'"%b":%b' % (name.encode(), to_json(value))
    # A column kept from Parquet may hold dates or decimals.
    return json.dumps({name: value}, separators=(",", ":"), default=str)[1:-1].encode()


def table_for(target: Path) -> Callable[[Path], Table]:
    if target.suffix == ".jsonl":
        return JsonLines
    if target.suffix != ".parquet":
        raise MessageError(f"The output must end in .parquet or .jsonl, and {target.name} does not.")
    from promptkit.batch.parquet import ParquetTable

    return ParquetTable


def check_targets(sources: list[Path], targets: list[Path]) -> None:
    for at, target in enumerate(targets):
        if any(_is_same_file(target, source) for source in sources):
            raise MessageError(f"{target} is the input.", "Name another file for the output.")
        if any(_is_same_file(target, other) for other in targets[:at]):
            raise MessageError(f"{target} is named for two outputs.", "Give each a file of its own.")
        if target.is_dir():
            raise MessageError(f"{target} is a folder.", "Name a file for the output.")
        if not _real(target).parent.is_dir():
            folder = _real(target).parent if target.is_symlink() else target.parent
            raise MessageError(f"{folder}: no such folder.", "Create it, or name another place for the output.")


def _is_same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else _real(one) == _real(other)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """A file that takes the place of `target` if the block ends well. A link stays a link, and the mode is kept."""
    if target.exists() and not target.is_file():  # a pipe or a device can only be written to
        yield target
        return
    real = _real(target)
    with tempfile.TemporaryDirectory(prefix=".promptkit-", dir=real.parent) as folder:
        draft = Path(folder, real.name)
        yield draft
        if real.exists():
            with suppress(PermissionError, AttributeError):  # only root may give a file away, and Windows cannot
                os.chown(draft, real.stat().st_uid, real.stat().st_gid)
            shutil.copymode(real, draft)
        draft.replace(real)
