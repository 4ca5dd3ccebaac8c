"""Whatever comes in, the result is sound rows or a clear refusal."""

import csv
import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from monitor.batch import REASONS
from monitor.config.inputs import InputConfig
from monitor.config.model import ModelConfig
from monitor.errors import ConfigError, RefusedError, ScoreError
from monitor.formats.bodies.decode import decode
from monitor.formats.cells import text, texts
from monitor.formats.message import Message
from monitor.formats.tables.files import count_rows
from monitor.formats.tables.reference import read_reference
from monitor.formats.tables.scores import read_scores
from monitor.hashing import id_keys
from tests.formats.senders import BODIES, SUFFIXES, dumps, message, write_file
from tests.formats.test_decode import SCHEMA

ROWS = [[0.75, 0.25], [0.5, 0.5]]
SAMPLES = {name: message(write(["ok", "fraud"], ROWS)) for name, write in BODIES.items()}
SAMPLES["labels"] = message({"labels": {"a": "ok"}})
SAMPLES["single"] = message({"score": [0.5], "version": 7, "label": "ok"})

words = st.sampled_from(
    [
        *("scores", "score", "label", "labels", "classes", "ok", "fraud", "id", "timestamp"),
        *("segment", "data", "names", "shape", "outputs", "predictions", "meta", "FP32", ""),
        *("\ud800", "x" * 1000, "2027-01-02", "CSV"),
    ]
)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.sampled_from([0.5, 2, -1, 10**400])
    | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
schemas = st.sampled_from(
    [
        SCHEMA,
        replace(SCHEMA, positive=None),
        replace(SCHEMA, input=InputConfig(logits=True, positive_only=True)),
        replace(SCHEMA, input=InputConfig(scores="data.0", output="data", segment="meta.id")),
    ]
)


def assert_sound(batch, messages):
    assert batch.scores.shape == (len(batch.times), 2)
    assert (batch.scores >= 0).all()
    assert (np.abs(batch.scores.sum(axis=1) - 1) < 0.021).all()
    assert (np.isnan(batch.times) | ((batch.times >= 0) & (batch.times <= 1e10))).all()
    assert batch.origins.tolist() == sorted(batch.origins)
    assert {*batch.origins.tolist(), *(each.origin for each in batch.rejections)} <= {
        *range(messages)
    }
    for column in (batch.segments, batch.ids, batch.truths):
        assert column is None or len([cell.encode() for cell in column]) == len(batch)
    for label in batch.labels:
        assert label.id.encode()
        assert label.name is None or label.name.encode()  # None takes a label back.
    for rejection in batch.rejections:
        assert rejection.reason in REASONS
        assert rejection.rows >= 0
        assert rejection.detail.isprintable()
        assert 0 < len(rejection.detail) < 600


def assert_harmless(suspect, schema):
    """Its neighbours come through as they would alone."""
    good = message({"scores": ROWS, "segment": "eu"})
    batch = decode([good, suspect, good], schema)
    assert_sound(batch, 3)
    alone = decode([good], schema).scores.tolist()
    assert batch.scores[batch.origins != 1].tolist() == alone * 2
    assert batch.segments[batch.origins != 1].tolist() == ["eu"] * 4


def altered(data, node):
    """The document with one value, at any depth, replaced or added."""
    if isinstance(node, dict | list) and node and data.draw(st.integers(0, 5)) < 5:
        key = data.draw(st.sampled_from([*(node if isinstance(node, dict) else range(len(node)))]))
        node[key] = altered(data, node[key])
        return node
    if isinstance(node, dict):
        return node | {data.draw(words): data.draw(values)}
    return data.draw(values)


@st.composite
def damaged(draw, content):
    start = draw(st.integers(0, len(content)))
    filler = st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b",", b"[", b"-", b"9e99"])
    return (
        content[:start] + draw(filler) + content[start + draw(st.sampled_from([0, 1, 5, 9999])) :]
    )


@pytest.mark.slow
@pytest.mark.parametrize("sender", SAMPLES)
@settings(max_examples=40)
@given(data=st.data(), schema=schemas)
def test_altered_bodies(sender, data, schema):
    sample = SAMPLES[sender]
    body = data.draw(damaged(sample.body))
    assert_harmless(Message(body, headers=sample.headers), schema)
    try:
        document, rest = json.JSONDecoder().raw_decode(sample.body.decode("latin-1"))
    except ValueError:
        return  # Gzip has no document to alter.
    body = dumps(altered(data, document)) + sample.body[rest:]
    assert_harmless(Message(body, headers=sample.headers), schema)


@given(values, schemas, st.dictionaries(st.sampled_from(["ce-type", "ce-id", "ce-time"]), words))
def test_any_document(document, schema, headers):
    assert_harmless(Message(dumps(document), headers=headers), schema)


@given(st.lists(st.just(ROWS[0]) | values, max_size=5), st.sampled_from([1, 60]))
def test_every_row_is_accepted_or_rejected(rows, good):
    batch = decode([message({"scores": [ROWS[1]] * good + rows})], SCHEMA)
    assert len(batch) + sum(each.rows for each in batch.rejections) == good + len(rows)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=40)
@given(data=st.data())
def test_damaged_files(tmp_path_factory, suffix, data):
    columns = {"label": ["ok", "fraud"], "ok": [0.75, 0.5], "fraud": [0.25, 0.5], "id": [1, 2]}
    path = write_file(tmp_path_factory.getbasetemp() / f"damaged{suffix}", columns)
    path.write_bytes(data.draw(damaged(path.read_bytes())))
    assert (count_rows(path) or 0) >= 0
    with suppress(ScoreError):
        for batch in read_scores(path, SCHEMA):
            assert_sound(batch, 1)
    with suppress(ConfigError):
        reference = read_reference(ModelConfig(reference=path))
        assert reference.scores.shape == (len(reference.labels), len(reference.classes))
        assert np.isfinite(reference.scores).all()


@given(
    st.lists(st.tuples(st.floats(0, 1), st.text('a ,;"\n\té', max_size=6)), min_size=1, max_size=9),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter, quoting):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("score", "id"), *rows])
    (batch,) = read_scores(path, SCHEMA)
    assert batch.scores[:, 1].tolist() == [np.float32(score) for score, _ in rows]
    assert batch.ids.tolist() == [text.strip() for _, text in rows]


@given(st.lists(st.text("a/0\0\xff\N{EURO SIGN}", max_size=5), max_size=20))
def test_ids_keep_the_hashes_of_stored_state(ids):
    def key(name):
        return xxh3_64_intdigest(name.removesuffix("/0").encode()) & ~1 | name.endswith("/0")

    assert id_keys(ids).tolist() == list(map(key, ids))


@given(st.lists(st.integers() | st.sampled_from([True, None, 7.0, " a", "7.0", [1]]), max_size=5))
def test_a_column_of_ids_is_read_as_each_of_its_cells(ids):
    values, faults = texts(ids, "id", 20)
    for row, cell in enumerate(ids):
        try:
            assert (values[row], row in faults) == (text(cell, "id", 20), False)
        except RefusedError as refusal:
            assert faults[row].detail == refusal.detail  # noqa: PT017
