"""What is on disk of a Hub repository.

Whole files are in the Hub client's cache. Beside them, in `promptkit-v1`, are the commit that each revision last
named, the list of each commit's files, and GGUF headers, which the client must never take for the files themselves.
"""

import hashlib
import json
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import huggingface_hub
from huggingface_hub import constants

from promptkit.errors import ModelError

COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class Snapshot:
    commit: str
    files: list[str]
    """Those that the commit has, on disk or not."""
    folder: Path
    headers: Path

    def holds(self, file: str) -> bool:
        """A header counts only with the checksum that was kept beside it, so that a damaged one is fetched again."""
        path = self.path_of(file)
        if path == self.folder / file:
            return path.is_file()
        try:
            return path.with_suffix(".crc").read_bytes() == b"%d" % zlib.crc32(path.read_bytes())
        except OSError:
            return False

    def path_of(self, file: str) -> Path:
        whole = self.folder / file
        if not file.endswith(".gguf") or whole.is_file():
            return whole
        return self.headers / hashlib.sha256(file.encode()).hexdigest()[:16] / Path(file).name

    def keep_header(self, file: str, header: bytes) -> None:
        try:
            _write(self.path_of(file), header)
            _write(self.path_of(file).with_suffix(".crc"), b"%d" % zlib.crc32(header))
        except OSError as error:
            raise ModelError(f"{self.headers} cannot be written: {error.strerror}. Set HF_HOME to another.") from error


class RepositoryCache:
    def __init__(self, repository: str) -> None:
        self._repository = repository
        self._root = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}").expanduser()
        self._own = self._root / "promptkit-v1"

    def snapshot(self, commit: str, files: list[str]) -> Snapshot:
        inside = [file for file in files if not os.path.isabs(file) and ".." not in re.split(r"[/\\]", file)]
        return Snapshot(commit, inside, self._root / "snapshots" / commit, self._own / commit)

    def listed(self, revision: str) -> Snapshot | None:
        """A commit never changes, so one that was loaded before needs no request."""
        with suppress(OSError, ValueError, TypeError):
            if COMMIT.fullmatch(revision):
                return self.snapshot(revision, json.loads((self._own / revision / "files.json").read_bytes()))
        return None

    def remember(self, revision: str, snapshot: Snapshot) -> None:
        """For when the Hub cannot be reached. A cache that is read-only still serves."""
        with suppress(OSError):
            (self._root / "snapshots").mkdir(exist_ok=True)  # or the client reports the folder as corrupted
            if self.listed(snapshot.commit) is None:
                _write(snapshot.headers / "files.json", json.dumps(snapshot.files).encode())
            _write(self._own_ref(revision), snapshot.commit.encode())

    def snapshots_of(self, revision: str) -> Iterator[Snapshot]:
        """Those that promptkit and the client last took `revision` to name, the newer first."""
        named = [(0.0, revision)]
        for ref in (self._own_ref(revision), self._root / "refs" / revision):
            with suppress(OSError, ValueError):
                named.append((ref.stat().st_mtime, ref.read_text().strip()))
        for _, commit in sorted(named, reverse=True):
            if COMMIT.fullmatch(commit):
                yield self.listed(commit) or self.snapshot(commit, self._files_known_to_client(commit))

    def _own_ref(self, revision: str) -> Path:
        return self._own / f"ref-{quote(revision, safe='')}"

    def _files_known_to_client(self, commit: str) -> list[str]:
        with suppress(Exception):  # only its newer releases keep a list
            return [file.path for file in huggingface_hub.get_cached_repo_tree(self._repository, revision=commit)]
        folder = self._root / "snapshots" / commit
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]


def _write(path: Path, content: bytes) -> None:
    """The file appears only once it is whole, however many processes write it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        Path(folder, "new").write_bytes(content)
        Path(folder, "new").replace(path)
