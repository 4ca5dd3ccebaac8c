"""Files with a body, or a table's row, on each line."""

import io
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from monitor import limits
from monitor.batch import Batch, Rejection
from monitor.errors import ScoreError
from monitor.formats.bodies.decode import decode
from monitor.formats.bodies.framing import documents
from monitor.formats.documents import lookup
from monitor.formats.longlist import LISTS
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from monitor.formats.tables.files import BLOCK_BYTES, Chunk

# A first line that opens a body and leaves off before a value: the file is that one body.
_SPREAD_OUT = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?=[\[{])[^\r\n]*[\[{,][ \t]*+[\r\n]")


def read_lines(file: io.BufferedReader, schema: Schema) -> Iterator[Batch]:
    for numbers, lines in _blocks(file):
        batch = decode(list(map(Message, lines)), schema)
        merged: dict[str, Rejection] = {}
        for origin, reason, detail, rows in sorted(batch.rejections):
            first = merged.get(reason) or Rejection(
                0, reason, f"line {numbers[origin]}: {detail}", 0
            )
            merged[reason] = first._replace(rows=first.rows + rows)
        labels = tuple(label._replace(origin=0) for label in batch.labels)
        yield replace(
            batch, origins=batch.origins * 0, labels=labels, rejections=(*merged.values(),)
        )


def _blocks(file: io.BufferedReader) -> Iterator[tuple[list[int], list[bytes]]]:
    """The lines that are not blank, with their numbers."""
    done = 0
    while block := file.read(BLOCK_BYTES) + file.readline(limits.BODY_BYTES):
        if not done and _SPREAD_OUT.match(block):
            yield [1], [block + file.read(limits.BODY_BYTES)]
            return
        lines = block.splitlines()
        numbers = [done + index for index, line in enumerate(lines, 1) if line.strip()]
        yield numbers, [lines[number - done - 1] for number in numbers]
        done += len(lines)


class JsonTable:
    """The lines seen as a table, to learn a reference's classes from its keys."""

    unit = "line"

    def __init__(self, file: io.BufferedReader, scores_path: str, label_path: str) -> None:
        self._paths = scores_path, label_path
        blocks = (self._records(lines) for _, lines in _blocks(file))
        first = next(blocks, [])
        if not first:
            raise ScoreError("no line holds a JSON object. Write one for each row, on its own line")
        self._blocks = chain([first], blocks)
        self.names = list(dict.fromkeys(chain.from_iterable(first)))

    def chunks(self, numbers: Collection[str], texts: Collection[str]) -> Iterator[Chunk]:
        for records in self._blocks:
            columns = {name: [each.get(name) for each in records] for name in (*numbers, *texts)}
            yield Chunk(columns, range(len(records)))

    def _records(self, lines: list[bytes]) -> list[dict[str, Any]]:
        found = (each for line in lines for each in documents(line))
        listed = chain.from_iterable(each if type(each) in LISTS else [each] for each in found)
        records = [each for each in listed if type(each) is dict]
        for record in records:
            record |= {path: found for path in self._paths if (found := lookup(record, path))}
            scores = record.get(self._paths[0])
            if type(scores) is list and all(
                type(each) is dict and "label" in each for each in scores
            ):
                scores = {str(pair["label"]): pair["score"] for pair in scores}
            if type(scores) is dict:
                record |= {f"p_{name}": score for name, score in scores.items()}
        return records
