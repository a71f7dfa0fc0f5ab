"""The files that `promptkit batch` writes."""

import json
from pathlib import Path

from promptkit.errors import MessageError

Row = tuple[list[int], list[int]]

_COLUMNS = ("input_ids", "assistant_masks")
_GROUP_TOKENS = 1_000_000


class _JsonLines:
    def __init__(self, path: Path) -> None:
        self._file = path.open("w", encoding="utf-8")

    def write(self, rows: list[Row]) -> None:
        self._file.writelines(
            json.dumps(dict(zip(_COLUMNS, row, strict=True)), separators=(",", ":")) + "\n" for row in rows
        )

    def close(self) -> None:
        self._file.close()


class _Parquet:
    def __init__(self, path: Path) -> None:
        try:
            import pyarrow as pa
            from pyarrow import parquet
        except ImportError:
            raise MessageError(
                "Parquet needs pyarrow. Install promptkit with its `parquet` extra, or write OUT.jsonl."
            ) from None
        self._table = pa.table
        self._schema = pa.schema(zip(_COLUMNS, (pa.list_(pa.int32()), pa.list_(pa.int8())), strict=True))
        self._writer = parquet.ParquetWriter(path, self._schema)
        self._rows: list[Row] = []
        self._tokens = 0

    def write(self, rows: list[Row]) -> None:
        self._rows += rows
        self._tokens += sum(len(ids) for ids, _ in rows)
        if self._tokens >= _GROUP_TOKENS:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(self._table(list(map(list, zip(*self._rows, strict=True))), schema=self._schema))
        self._rows, self._tokens = [], 0


def open_table(path: Path) -> _JsonLines | _Parquet:
    if path.suffix not in (".jsonl", ".parquet"):
        raise MessageError(f"The output must end in .parquet or .jsonl, and {path.name} does not.")
    return _JsonLines(path) if path.suffix == ".jsonl" else _Parquet(path)
