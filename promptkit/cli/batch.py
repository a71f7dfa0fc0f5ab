"""`promptkit batch`: a data set of conversations to ids and loss masks, in constant memory."""

import tempfile
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import IO, Any

import click

from promptkit.chat.builder import PromptBuilder
from promptkit.cli import console
from promptkit.errors import MessageError, ModelError, PromptkitError
from promptkit.request.openai import request_of
from promptkit.spelling import LONE_SURROGATE
from promptkit.training.tables import Row, open_table

Chunk = list[tuple[int, str]]

_CHUNK_LINES, _CHUNK_CHARACTERS = 64, 1 << 20


@dataclass
class _Outcome:
    line: int
    size: int
    rows: list[Row] = field(default_factory=list)
    injections: int = 0
    has_notes: bool = False
    error: str | None = None


@dataclass
class _Converter:
    builder: PromptBuilder
    options: dict[str, Any]
    per_turn: bool

    def convert(self, chunk: Chunk) -> list[_Outcome]:
        return [self._convert_line(number, line) for number, line in chunk]

    def _convert_line(self, number: int, line: str) -> _Outcome:
        try:
            if LONE_SURROGATE.search(line):
                raise MessageError("It is not UTF-8 text. Save the file as UTF-8.")
            request = {"add_generation_prompt": False, **request_of(console.parse_json(line)), **self.options}
            prompts = (
                self.builder.training_samples(**request) if self.per_turn else [self.builder.build_prompt(**request)]
            )
            rows = [(prompt.ids, prompt.assistant_mask) for prompt in prompts]
        except ModelError:
            raise  # no fault of this row
        except PromptkitError as error:
            return _Outcome(number, len(line), error=str(error))
        injections = {injection for prompt in prompts for injection in prompt.injections}
        return _Outcome(number, len(line), rows, len(injections), any(prompt.notes for prompt in prompts))


_converters: list[_Converter] = []
"""In a worker process, its converter."""


def _start_worker(converter: _Converter) -> None:
    _converters.append(converter)


def _convert_in_worker(chunk: Chunk) -> list[_Outcome]:
    return _converters[0].convert(chunk)


def _chunks(file: IO[str]) -> Iterator[Chunk]:
    chunk: Chunk = []
    size = 0
    for number, line in enumerate(iter(lambda: file.readline(console.MAX_INPUT_BYTES), ""), 1):
        if len(line) == console.MAX_INPUT_BYTES:
            raise MessageError(f"line {number} is longer than the limit of {console.MAX_INPUT_BYTES:,} characters.")
        if line.strip():
            chunk.append((number, line))
            size += len(line)
        if len(chunk) == _CHUNK_LINES or size > _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _outcomes(converter: _Converter, chunks: Iterable[Chunk], workers: int) -> Generator[_Outcome, None, None]:
    if workers == 1:
        for chunk in chunks:
            yield from converter.convert(chunk)
        return
    # Spawned, since forking is unsafe once Arrow or a native engine has started threads.
    with ProcessPoolExecutor(workers, get_context("spawn"), _start_worker, (converter,)) as pool:
        pending: deque[Future[list[_Outcome]]] = deque()
        for chunk in chunks:
            pending.append(pool.submit(_convert_in_worker, chunk))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()


@click.command()
@click.argument("source", metavar="IN.jsonl", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("target", metavar="OUT.parquet|OUT.jsonl", type=click.Path(dir_okay=False, path_type=Path))
@console.model_options
@click.option(
    "--workers", type=click.IntRange(1), default=1, show_default=True, help="Processes to use. Order is kept."
)
@click.option("--skip-bad", is_flag=True, help="Report a bad row and go on, where it would stop the run.")
@click.option(
    "--per-turn", is_flag=True, help="Write the rows of training_samples, which may be several for a conversation."
)
@console.prompt_options
def batch(source: Path, target: Path, workers: int, skip_bad: bool, per_turn: bool, **options: Any) -> None:
    """Turn rows with `messages` and optional `tools` into `input_ids` and `assistant_masks`."""
    from tqdm import tqdm

    if target.exists() and target.samefile(source):
        raise MessageError(f"{target} is the input. Name another file for the output.")
    if not target.parent.is_dir():
        raise MessageError(f"{target.parent}: no such folder. Create it, or name another place for the output.")
    builder = console.load_builder(**{name: options.pop(name) for name in ("model", "template", "revision", "engine")})
    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with (
            source.open(encoding="utf-8-sig", errors="surrogateescape") as file,
            closing(open_table(Path(folder, target.name))) as table,
            closing(_outcomes(_Converter(builder, options, per_turn), _chunks(file), workers)) as outcomes,
            tqdm(total=source.stat().st_size, unit="B", unit_scale=True, leave=False, disable=None) as progress,
        ):
            for outcome in outcomes:
                progress.update(outcome.size)
                if outcome.error is not None and not skip_bad:
                    advice = "Nothing was written; --skip-bad goes on past bad rows."
                    raise MessageError(f"{source}, line {outcome.line}: {outcome.error} {advice}")
                if outcome.error is not None:
                    progress.clear()
                    console.tell(f"skipped line {outcome.line}: {outcome.error}")
                table.write(outcome.rows)
                totals.update(_counts(outcome))
        if not totals["rows"]:
            raise MessageError(f"{source} gives no rows, so nothing was written.")
        Path(folder, target.name).replace(target)
    _summarize(target, totals)


def _counts(outcome: _Outcome) -> dict[str, int]:
    trained = sum(sum(mask) for _, mask in outcome.rows)
    return {
        "rows": len(outcome.rows),
        "tokens": sum(len(ids) for ids, _ in outcome.rows),
        "trained": trained,
        "untrained": outcome.error is None and not trained,
        "injections": outcome.injections,
        "adapted": outcome.has_notes,
        "skipped": outcome.error is not None,
    }


def _summarize(target: Path, totals: Counter[str]) -> None:
    console.tell(
        f"Wrote {target}: {totals['rows']:,} rows, {totals['tokens']:,} tokens, {totals['trained']:,} of them trained."
    )
    console.tell(
        f"Rows with nothing to train on: {totals['untrained']:,}. "
        f"Adapted: {totals['adapted']:,}. Skipped: {totals['skipped']:,}."
    )
    hint = " If the assistant's are meant as markers, pass --trust-role assistant." * bool(totals["injections"])
    console.tell(f"Control tokens kept as text: {totals['injections']:,}.{hint}")
