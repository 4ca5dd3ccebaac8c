"""Files with a body, or a table's row, on each line."""

import io
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from monitor import limits
from monitor.batch import Batch, Rejection
from monitor.formats.bodies.decode import decode_in_pieces
from monitor.formats.message import Message, documents, lookup
from monitor.formats.ordering import NAME_KEYS
from monitor.formats.schema import Schema
from monitor.formats.tables.table import SAMPLE_ROWS, Chunk, blocks, sampled

# A first line that opens a body and leaves off before a value: the file is that one body.
_SPREAD_OUT = re.compile(rb"\0|(?:\xef\xbb\xbf)?\s*+(?=[\[{])[^\r\n]*[\[{,][ \t]*+[\r\n]")
_KEYED = frozenset(("scores", "labels", "judge_labels"))
_CHUNK_ROWS = 10 * SAMPLE_ROWS

Block = tuple[list[int], list[bytes]]  # the lines that are not blank, after their numbers


class JsonTable:
    """The lines seen as a table, to learn from their keys how to read them as bodies."""

    unit, headed = "line", True

    def __init__(self, file: io.BufferedReader, paths: Collection[str] = ()) -> None:
        """Each of the dotted `paths` is a column too."""
        self._paths, self._blocks = paths, _blocks(file)
        self._first = next(self._blocks, ([], []))
        self.first = next(chain.from_iterable(map(documents, self._first[1])), None)  # document
        self.records = sampled(list(islice(self._records(sampled(self._first[1])), _CHUNK_ROWS)))
        self.names = list(dict.fromkeys(chain.from_iterable(self.records)))

    def sample(self, name: str) -> list[Any]:
        return [record.get(name) for record in self.records]

    def chunks(self, numbers: Collection[str], texts: Collection[str]) -> Iterator[Chunk]:
        done = 0
        for _, lines in chain([self._first], self._blocks):
            records = self._records(lines)
            while some := list(islice(records, _CHUNK_ROWS)):
                columns = {name: [each.get(name) for each in some] for name in (*numbers, *texts)}
                yield Chunk(columns, range(done + 1, done + len(some) + 1))
                done += len(some)

    def batches(self, schema: Schema) -> Iterator[Batch]:
        for numbers, lines in chain([self._first], self._blocks):
            for batch in decode_in_pieces(list(map(Message, lines)), schema):
                yield _by_line(batch, numbers)

    def frame(self) -> dict[str, list[Any]] | None:
        """The columns, if the file is one data frame as pandas' `to_json` writes it."""
        if len(self._first[1]) != 1 or len(self.records) != 1 or not self.names:
            return None
        record = self.records[0]
        if {"columns", "data"} <= record.keys() <= {"columns", "data", "index"}:
            try:
                columns = map(list, zip(*record["data"], strict=True))
                return dict(zip(record["columns"], columns, strict=True))
            except (TypeError, ValueError):
                return None
        if not all(type(column) is dict for column in record.values()):
            return None
        rows = list(record[self.names[0]])
        # The keys of `scores` are classes, and those of `labels` are ids.
        if len(rows) < 2 or not rows[0].isdecimal() or record.keys() & _KEYED:
            return None
        return {name: [column.get(row) for row in rows] for name, column in record.items()}

    def _records(self, lines: list[bytes]) -> Iterator[dict[str, Any]]:
        for document in chain.from_iterable(map(documents, lines)):
            for record in document if type(document) is list else [document]:
                if type(record) is dict:
                    yield self._with_paths(record) if self._paths else record

    def _with_paths(self, record: dict[str, Any]) -> dict[str, Any]:
        for path in self._paths:
            if (found := lookup(record, path)) is not None:
                owner = lookup(record, path.rpartition(".")[0]) if path not in record else None
                record[path] = found
                if type(owner) is dict:
                    record |= {key: owner[key] for key in NAME_KEYS if key in owner}
        return record


def _by_line(batch: Batch, numbers: list[int]) -> Batch:
    """The batch as a table's, whose faults name their first line."""

    def merged(rejections: tuple[Rejection, ...]) -> tuple[Rejection, ...]:
        found: dict[str, Rejection] = {}
        for origin, reason, detail, rows in sorted(rejections):
            first = found.get(reason) or Rejection(
                0, reason, f"line {numbers[origin]}: {detail}", 0
            )
            found[reason] = first._replace(rows=first.rows + rows)
        return tuple(found.values())

    return replace(
        batch,
        origins=batch.origins * 0,
        labels=tuple(label._replace(origin=0) for label in batch.labels),
        rejections=merged(batch.rejections),
        refused_labels=merged(batch.refused_labels),
    )


def _blocks(file: io.BufferedReader) -> Iterator[Block]:
    done = 0
    for block in blocks(file, b"\n"):
        if not done and _SPREAD_OUT.match(block):
            yield [1], [block + file.read(limits.BODY_BYTES)]
            return
        lines = block.splitlines()
        numbers = [done + index for index, line in enumerate(lines, 1) if line.strip()]
        yield numbers, [lines[number - done - 1] for number in numbers]
        done += len(lines)
