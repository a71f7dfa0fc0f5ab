"""A repository on the Hugging Face Hub: its small files, or else the header of one of its GGUF files."""

import re
import time
import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from glob import escape
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from huggingface_hub import HfApi, constants, errors, get_session, hf_hub_url, snapshot_download
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]
from tqdm.auto import tqdm

from promptkit.errors import ModelError
from promptkit.model import folders
from promptkit.model.configs import CONFIG_FILES
from promptkit.model.description import Model
from promptkit.model.gguf_header import fetch_fields
from promptkit.model.hub_cache import COMMIT, RepositoryCache, Snapshot

T = TypeVar("T")

_DEFAULT_TAGS = ("Q4_K_M", "Q8_0")
_PAUSES = (0.3, 1.0)
_PATIENCE_SECONDS = 10  # past this, the client has been trying again by itself
_SMALLEST_RANGE, _LARGEST_RANGE = 256 << 10, 2 << 20
_SHAPING_IDS = ("tokenizer_config.json", "chat_template.*", "additional_chat_templates/*")


class _Copy(NamedTuple):
    vocabulary_file: Path
    folder: Path
    missing: list[str]
    """The files that shape prompts, and that the repository is known to have but this copy lacks."""


def read_hub(source: str, revision: str | None, pattern: str | None) -> Model:
    """`source` is `owner/name`, or `owner/name:TAG` for a GGUF file."""
    repository, _, tag = source.partition(":")
    if revision is not None and not (isinstance(revision, str) and revision):
        raise ModelError(f"revision must be the name of a branch, tag or commit, not {revision!r:.80}.")
    revision = revision or "main"
    cache = RepositoryCache(repository)
    try:
        copy = _fetched(cache, repository, revision, tag)
    except ModelError:
        raise
    except Exception as error:  # the client lets the errors of its HTTP library through
        raise _explained(error, repository, revision) from error
    if copy.missing:
        warnings.warn(
            f"The Hub cannot be reached, and the cached copy of {repository} lacks {', '.join(copy.missing)}, so its "
            "prompts may differ from those of training. Load it once with a connection.",
            stacklevel=2,
        )
    return replace(folders.read_file(copy.vocabulary_file, source, pattern, copy.folder), name=source)


def _fetched(cache: RepositoryCache, repository: str, revision: str, tag: str) -> _Copy:
    try:
        snapshot = cache.listed(revision) or _listed(cache, repository, revision)
    except errors.RevisionNotFoundError:
        raise
    except Exception:
        if (found := _cached(cache, repository, revision, tag)) and not found.missing:
            return found
        try:
            snapshot = _patiently(partial(_listed, cache, repository, revision))
        except Exception:
            if found:
                return found
            raise
    file = _chosen(snapshot.files, repository, tag)
    try:
        _download(snapshot, repository, file)
    except ModelError:
        raise
    except Exception:
        if (found := _cached(cache, repository, revision, tag)) and not found.missing:
            return found
        raise
    cache.remember(revision, snapshot)
    return _Copy(snapshot.path_of(file), snapshot.folder, [])


def _download(snapshot: Snapshot, repository: str, file: str) -> None:
    if file.endswith(".gguf"):
        if not snapshot.holds(file):
            url = hf_hub_url(repository, file, revision=snapshot.commit)
            snapshot.keep_header(file, fetch_fields(f"{repository}/{file}", partial(_some_bytes, url)))
    elif missing := [name for name in (file, *_matching(snapshot.files, CONFIG_FILES)) if not snapshot.holds(name)]:

        def download() -> None:
            patterns = list(map(escape, missing))
            snapshot_download(repository, revision=snapshot.commit, allow_patterns=patterns, tqdm_class=_NoProgress)
            # After a fault, the client may hand back whatever it has.
            if absent := [name for name in missing if not snapshot.holds(name)]:
                raise OSError(f"{absent[0]} did not arrive")

        _patiently(download)


def _listed(cache: RepositoryCache, repository: str, revision: str) -> Snapshot:
    info = HfApi().model_info(repository, revision=revision, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
    if not COMMIT.fullmatch(commit := str(info.sha)):
        raise ValueError("its answer names no commit")
    files = [file.rfilename for file in info.siblings or ()] or HfApi().list_repo_files(repository, revision=commit)
    return cache.snapshot(commit, files)


def _cached(cache: RepositoryCache, repository: str, revision: str, tag: str) -> _Copy | None:
    """What an earlier load, or another program, left on disk."""
    for snapshot in cache.snapshots_of(revision):
        try:
            file = _chosen(snapshot.files, repository, tag)
        except ModelError:
            continue
        if snapshot.holds(file):
            needed = [] if file.endswith(".gguf") else _matching(snapshot.files, _SHAPING_IDS)
            return _Copy(snapshot.path_of(file), snapshot.folder, [name for name in needed if not snapshot.holds(name)])
    return None


def _matching(files: Collection[str], patterns: Collection[str]) -> list[str]:
    return [file for file in files if any(fnmatchcase(file, pattern) for pattern in patterns)]


def _chosen(files: Collection[str], repository: str, tag: str) -> str:
    """Among GGUF files, the choice is llama.cpp's."""
    if not tag and (file := folders.vocabulary_file(files, repository)):
        return file
    models = folders.gguf_models(files)
    for each in (tag,) if tag else _DEFAULT_TAGS:
        is_tagged = re.compile(rf"(?:^|[-./]){re.escape(each)}(?:[.-]|$)", re.IGNORECASE).search
        if tagged := [file for file in models if is_tagged(file)]:
            return tagged[0]
    if not models:
        lack = f"GGUF file, so the tag {tag!r:.80} picks none. Leave it out" if tag else f"{folders.KINDS}"
        raise ModelError(f"{repository} has no {lack}.")
    if tag:
        raise ModelError(f"{repository} has no GGUF file tagged {tag!r:.80}. It has {', '.join(models):.1000}.")
    return models[0]


def _some_bytes(url: str, start: int) -> bytes:
    """The longer a header proves, the more is asked for at once."""
    return _patiently(partial(_range, url, start, min(max(start, _SMALLEST_RANGE), _LARGEST_RANGE)))


def _range(url: str, start: int, length: int) -> bytes:
    headers = {**build_hf_headers(), "Range": f"bytes={start}-{start + length - 1}", "Accept-Encoding": "identity"}
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with get_session().stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
        if response.status_code == 416:
            return b""
        hf_raise_for_status(response)
        # Some mirrors ignore the range, and send the file from its start.
        unwanted = 0 if response.status_code == 206 else start
        if response.status_code == 206 and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise ValueError("it sent another range of bytes than was asked for")
        data = bytearray()
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) >= unwanted + length:
                break
    return bytes(data[unwanted : unwanted + length])


def _patiently(request: Callable[[], T]) -> T:
    """Tries again after a fault that may pass."""
    began = time.monotonic()
    for pause in _PAUSES:
        try:
            return request()
        except Exception as error:
            status = _status(error)
            is_final = isinstance(error, errors.OfflineModeIsEnabled) or (status < 500 and status not in (0, 408, 429))
            if is_final or time.monotonic() - began > _PATIENCE_SECONDS:
                raise
        time.sleep(pause)
    return request()


def _status(error: BaseException | None) -> int:
    """Zero if the Hub gave no answer."""
    if error is None:
        return 0
    return getattr(getattr(error, "response", None), "status_code", 0) or _status(error.__cause__)


def _explained(error: Exception, repository: str, revision: str) -> ModelError:
    if isinstance(error, errors.RevisionNotFoundError):
        return ModelError(f"{repository} has no revision {revision!r:.100}. Name one of its branches, tags or commits.")
    if isinstance(error, errors.GatedRepoError):
        return ModelError(f"{repository} is gated. Accept its terms on the Hugging Face Hub, and run `hf auth login`.")
    if isinstance(error, errors.OfflineModeIsEnabled):
        cause, advice = "HF_HUB_OFFLINE is set", f"Load it once with a connection, at the revision {revision!r:.100}"
    elif _status(error) in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        cause = f"HTTP {_status(error)}" if _status(error) else "no repository has such a name"
        advice = "Check the name; for a private or gated model, run `hf auth login`"
    else:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        advice = "Check the connection, and try again"
    return ModelError(
        f"{repository}: no such file or folder, and it could not be fetched from the Hugging Face Hub "
        f"({cause:.300}). {advice}."
    )


class _NoProgress(tqdm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["disable"] = True
        super().__init__(*args, **kwargs)
