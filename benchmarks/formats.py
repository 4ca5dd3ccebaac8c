"""How fast each body and each file format is read, beside a bare parse of the same bytes."""

import json
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from monitor.config.model import ModelConfig
from monitor.formats.bodies.decode import decode
from monitor.formats.schema import Schema
from monitor.formats.tables.reference import read_reference
from tests.formats.senders import BODIES, SUFFIXES, message, write_file
from tests.support import draw

WIDTHS = (2, 10)
ROWS = 1_000
FILE_ROWS = 200_000


def seconds(work: Callable[[], object], repeat: int = 9) -> float:
    return min(timeit.repeat(work, "import gc; gc.enable()", time.process_time, repeat, number=1))


def sample(width: int, rows: int) -> tuple[list[str], np.ndarray, np.ndarray]:
    scores, labels = draw(np.random.default_rng(0), np.full(width, 1 / width), rows)
    return [f"class{index}" for index in range(width)], scores, labels


def bodies() -> None:
    table: dict[str, list[float]] = {}
    for width in WIDTHS:
        names, scores, _ = sample(width, ROWS)
        rows, schema = scores.tolist(), Schema(tuple(names))
        for name, write in BODIES.items():
            singly = [message(write(names, [row])) for row in rows]
            for messages in (singly, [message(write(names, rows))]):
                assert len(decode(messages, schema)) == ROWS
                table.setdefault(name, []).append(seconds(partial(decode, messages, schema)))
        singly = [message({"scores": [row]}).body for row in rows]
        for name, parse in (("msgspec", msgspec.json.decode), ("json.loads", json.loads)):
            for texts in (singly, [message({"scores": rows}).body]):
                work = lambda parse=parse, texts=texts: list(map(parse, texts))  # noqa: E731
                table.setdefault(f"own, only parsed by {name}", []).append(seconds(work))
    columns = [f"{width} classes, {size} a body" for width in WIDTHS for size in (1, f"{ROWS:,}")]
    print(f"| Body, µs per row | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, times in table.items():
        print(f"| {name} | {' | '.join(f'{each / ROWS * 1e6:.2f}' for each in times)} |")
    alone = partial(decode, [message({"scores": [0.9, 0.1]})], Schema(("ok", "fraud")))
    print(f"\nA call with a single one-row body takes {seconds(alone, 2000) * 1e6:.0f} µs.\n")


def files(folder: Path) -> None:
    table: dict[str, list[float]] = {}
    for width in WIDTHS:
        names, scores, labels = sample(width, FILE_ROWS)
        columns = {"label": [names[label] for label in labels]}
        columns |= {f"p_{name}": scores[:, index].tolist() for index, name in enumerate(names)}
        for suffix in SUFFIXES:
            config = ModelConfig(reference=write_file(folder / f"reference{suffix}", columns))
            table.setdefault(suffix, []).append(seconds(partial(read_reference, config), 2))
    header = " | ".join(f"{width} classes" for width in WIDTHS)
    print(f"| Reference file, seconds per million rows | {header} |\n|---|{'--:|' * len(WIDTHS)}")
    for suffix, times in table.items():
        print(f"| {suffix} | {' | '.join(f'{each / FILE_ROWS * 1e6:.2f}' for each in times)} |")


def main() -> None:
    bodies()
    with tempfile.TemporaryDirectory() as folder:
        files(Path(folder))
