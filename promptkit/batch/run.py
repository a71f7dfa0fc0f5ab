"""One pass over a data set: read, encode, write, and count."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from promptkit.batch.account import EncodedRow
from promptkit.batch.columns import Reading, column_name
from promptkit.batch.encoder import RowEncoder, encode_records, prompts_of, reading_of
from promptkit.batch.folders import files_of
from promptkit.batch.options import CHAT_COLUMNS, PAIR_COLUMNS
from promptkit.batch.report import DRAWN_ROWS, to_page
from promptkit.batch.shapes import shapes_of
from promptkit.batch.sources import Record, read_records
from promptkit.batch.stepping import seldom_collecting
from promptkit.batch.summary import Summary
from promptkit.batch.tables import JsonLines, Table, check_targets, draft_of, table_for
from promptkit.batch.wording import Wording
from promptkit.batch.workers import map_in_order
from promptkit.errors import MessageError, PromptkitError
from promptkit.guard import read_flag
from promptkit.messages import Json

_CHUNK_ROWS, _CHUNK_BYTES = 64, 1 << 20
_MAX_UNREAD = 20
_REJECTS_VERSION = 1
_FAULTS_OF_OPTIONS = ("unread_column", "unread_mapping")

File = str | os.PathLike[str]


def write_data_set(
    encoder: RowEncoder,
    sources: File | Sequence[File],
    target: File,
    *,
    workers: int = 1,
    skip_bad: bool = False,
    rejects: File | None = None,
    report: File | None = None,
    on_row: Callable[[int, str], None] | None = None,
) -> Summary:
    """What `promptkit batch` does. If it raises, every file is as it was.

    Args:
        sources: JSONL, JSON, CSV, Parquet or Arrow files, or folders of them.
        target: a name that ends in `.jsonl` or `.parquet`.
        workers: how many processes encode. The order is kept.
        skip_bad: go on past a bad row, where it would raise.
        rejects: a JSONL file for the place and the reason of each row that gave nothing. It implies `skip_bad`.
        report: an HTML page about the run.
        on_row: called for each row with the bytes of input done so far, and with the reason if it was skipped.
    """

    if type(workers) is not int or workers < 1:
        raise MessageError.at("workers", f"must be a positive count, not {workers!r:.40}.")
    paths = [Path(sources)] if isinstance(sources, str | os.PathLike) else list(map(Path, sources))
    if not paths:
        raise MessageError.at("sources", "must name at least one file.")
    run = Run(encoder, paths, Path(target), read_flag("skip_bad", skip_bad) or rejects is not None, on_row, Wording())
    return run.write(workers, None if rejects is None else Path(rejects), None if report is None else Path(report))


def _chunks(path: Path, reading: Reading) -> Iterator[list[Record]]:
    chunk: list[Record] = []
    size = 0
    for record in read_records(path, reading):
        chunk.append(record)
        size += len(record.content) if record.is_json else 0
        if len(chunk) == _CHUNK_ROWS or max(size, record.position - chunk[0].position) > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _holds_chats(path: Path, reading: Reading) -> bool:
    with suppress(MessageError):
        for record in read_records(path, reading) if path.is_file() else ():
            if not isinstance(row := record.value(), dict):
                return isinstance(row, list)
            is_output = not {PAIR_COLUMNS[0], CHAT_COLUMNS[0]}.isdisjoint(row)  # which may have kept its chats
            return not is_output and bool(shapes_of([*map(column_name, row), *reading.columns]))
    return False


class Run:
    """One pass over the files, which does the work of `write_data_set` and of `promptkit batch`."""

    def __init__(
        self,
        encoder: RowEncoder,
        sources: list[Path],
        target: Path,
        skip_bad: bool,
        on_row: Callable[[int, str], None] | None,
        wording: Wording,
    ) -> None:
        self._encoder, self._target = encoder, target
        self._sources = [path for source in sources for path in files_of(source)]
        self.size = sum(path.stat().st_size for path in self._sources)
        self._skip_bad, self._on_row, self._wording = skip_bad, on_row, wording
        self._summary = Summary(str(target), _wording=wording)
        self._holds_pairs: bool | None = None
        self._never_seen = set(encoder.keep)
        self._reading = reading_of(encoder)
        self._unmapped = set(self._reading.columns.values())
        self._drawn: list[Record] = []

    def write(self, workers: int, rejects: Path | None, report: Path | None) -> Summary:
        table_type = table_for(self._target)
        targets = [path for path in (self._target, rejects, report) if path]
        check_targets(self._sources, targets)
        if len(self._sources) > 1 and _holds_chats(self._target, self._reading):  # as after `batch *.jsonl`
            raise MessageError(f"{self._target} holds chats, which the output would replace.", "Name the output last.")
        with ExitStack() as outer:
            drafts = {path: outer.enter_context(draft_of(path)) for path in targets}
            with ExitStack() as inner, seldom_collecting():
                table = inner.enter_context(closing(table_type(drafts[self._target])))
                refusals = inner.enter_context(closing(JsonLines(drafts[rejects]))) if rejects else None
                work = partial(encode_records, self._encoder)
                for chunk, outcomes in inner.enter_context(closing(map_in_order(work, self._all_chunks(), workers))):
                    for record, outcome in zip(chunk, outcomes, strict=True):
                        self._take(record, outcome, table, refusals)
                self._check_result()
                table.flush()
            if report:
                drawn = [(self._place(record), *prompts_of(self._encoder, record.value())) for record in self._drawn]
                drafts[report].write_text(to_page(self._summary, self._sources, drawn), "utf-8", "backslashreplace")
        return self._summary

    def _all_chunks(self) -> Iterator[list[Record]]:
        """The rows of all files, in chunks. Positions count from the start of the first file."""
        before = 0
        for path in self._sources:
            is_empty = True
            for chunk in _chunks(path, self._reading):
                is_empty = False
                for record in chunk:
                    record.position += before
                yield chunk
            before += path.stat().st_size
            if is_empty:
                self._summary.empty_files.append(str(path))

    def _place(self, record: Record) -> str:
        place = f"{record.unit} {record.line}"
        return f"{record.file}, {place}" if len(self._sources) > 1 else place

    def _take(self, record: Record, outcome: EncodedRow | PromptkitError, table: Table, refusals: Table | None) -> None:
        summary, problem = self._summary, ""
        if isinstance(outcome, EncodedRow) and outcome.rows and self._holds_pairs is (not outcome.is_pair):
            mixed = "Chats and preference pairs have different columns, and cannot share an output."
            outcome = MessageError(mixed, "Run each apart.", code="chats_and_pairs")
        summary.counts["read"] += 1
        if isinstance(outcome, PromptkitError):
            reason = self._wording.of_error(outcome)
            is_skippable = outcome.code not in _FAULTS_OF_OPTIONS
            if not (self._skip_bad and is_skippable):
                going_on = f"; {self._wording.option('skip_bad', True)} goes on past bad rows" if is_skippable else ""
                advice = f"Nothing was written{going_on}."
                raise MessageError(f"{record.file}, {record.unit} {record.line}: {reason}", advice, code="bad_row")
            problem = f"{self._place(record)}: {reason}"
            summary.skipped.add([reason], self._place(record))
            self._refuse(record, "skipped", reason, refusals)
        elif outcome.dropped:
            summary.counts["overlong_samples"] += outcome.counts["overlong_samples"]
            summary.counts["untrained"] += outcome.counts["untrained"]
            reason = self._wording.of_note(outcome.dropped)
            summary.dropped.add([reason], self._place(record))
            self._refuse(record, "dropped", reason, refusals)
        else:
            table.write(outcome.rows)
            self._count(record, outcome)
        if self._on_row:
            self._on_row(record.position, problem)

    def _refuse(self, record: Record, fate: str, reason: str, refusals: Table | None) -> None:
        self._summary.counts[fate] += 1
        if refusals:
            entry = {"file": record.file, "line": record.line, "reason": reason, "fate": fate}
            refusals.write([entry | {"version": _REJECTS_VERSION}])

    def _count(self, record: Record, encoded: EncodedRow) -> None:
        summary = self._summary
        self._holds_pairs = encoded.is_pair
        for name, count in (*encoded.counts.items(), ("taken", 1), ("written", len(encoded.rows))):
            summary.counts[name] += count
        for row in encoded.rows:
            summary.lengths[_length(row)] += 1
        if encoded.notes:
            summary.notes.add(list(map(self._wording.of_note, encoded.notes)), self._place(record))
        if encoded.unread or encoded.unread_keys:
            summary.unread = list(dict.fromkeys([*summary.unread, *encoded.unread]))[:_MAX_UNREAD]
            summary.unread_keys = list(dict.fromkeys([*summary.unread_keys, *encoded.unread_keys]))[:_MAX_UNREAD]
        if self._unmapped and isinstance(row := record.value(), dict):
            self._unmapped.difference_update(map(column_name, row))
        if self._never_seen:
            self._never_seen = {name for name in self._never_seen if encoded.rows[0][name] is None}
        if len(self._drawn) < DRAWN_ROWS:
            self._drawn.append(record)

    def _check_result(self) -> None:
        summary, names = self._summary, ", ".join(map(str, self._sources))
        if not summary.counts["written"]:
            reasons = [*summary.skipped.commonest(), *summary.dropped.commonest()]
            why = "".join(f" At {reason.place}: {reason.text}" for reason in reasons[:1])
            raise MessageError(f"{names} gives no rows, so nothing was written.{why}")
        if missing := self._never_seen | self._unmapped:
            raise MessageError(
                f"No row of {names} has a value in the column {min(missing)!r}, so nothing was written. "
                f"The columns that were not read include: {', '.join(summary.unread) or 'none'}."
            )


def _length(row: Json) -> int:
    """A row's length in tokens, as a trainer compares it with its own limit."""
    if "input_ids" in row:
        return len(row["input_ids"])
    return len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row["rejected_ids"]))
