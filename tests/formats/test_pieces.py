"""Large bodies are read in pieces of bounded size."""

import gzip

import numpy as np
import pytest

from monitor import limits
from monitor.formats.bodies.decode import decode, decode_in_pieces
from tests.formats.senders import BODIES, KSERVE_RESPONSE, binary, dumps, lines, message, tensor
from tests.formats.test_decode import SCHEMA, read, reasons

NAMES = ["ok", "fraud"]


def pieces(*bodies):
    return list(decode_in_pieces(list(map(message, bodies)), SCHEMA))


def column(batches, name):
    return [cell for batch in batches if len(batch) for cell in getattr(batch, name).tolist()]


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr("monitor.formats.bodies.decode._SLICE_ROWS", 70)


@pytest.mark.parametrize("sender", BODIES)
def test_every_large_body_gives_its_rows(sender, small_slices):
    scores = np.random.default_rng(0).dirichlet([1, 1], 2001).astype(np.float32).tolist()
    batches = pieces(BODIES[sender](NAMES, scores))
    assert not any(batch.rejections for batch in batches)
    assert column(batches, "scores") == scores


@pytest.mark.parametrize(
    "write",
    [
        lambda rows: {"scores": [[0.75, 0.25]] * rows, "id": "r"},
        lambda rows: {"id": "r", "score": [0.25] * rows},
        lambda rows: {"id": "r", "outputs": [tensor([[0.75, 0.25]] * rows)]},
        lambda rows: binary([[0.75, 0.25]] * rows, "FP16", id="r"),
    ],
)
def test_ids_count_through_the_whole_body(write):
    batches = pieces({"score": 0.5, "id": "first"}, write(220_000))
    assert max(map(len, batches)) <= 50_000
    assert column(batches, "ids") == ["first", *(f"r/{row}" for row in range(220_000))]
    assert column(batches, "origins") == [0] + [1] * 220_000


def test_a_document_that_would_take_too_much_memory_is_refused_unparsed(monkeypatch):
    monkeypatch.setattr(limits, "CONTAINERS", 100)
    rows = [[0.75, 0.25]] * 99
    batch = read({"scores": rows[1:]}, {"scores": rows}, lines([{"scores": rows[:9]}] * 11))
    assert (len(batch), reasons(batch)) == (98 + 99, [(1, "over_limit", 1)])


def test_fields_and_faults_keep_their_rows(small_slices):
    rows = [[0.75, 0.25]] * 900
    rows[700] = [9, 9]
    names = [f'"{row}\\],' for row in range(900)]
    batch = read({"features": [[1, 2, 3]] * 500, "segment": names, "scores": rows})
    assert batch.segments.tolist() == names[:700] + names[701:]
    assert batch.rejections[0].detail.startswith("row 700: ")
    assert reasons(read({"segment": names[1:], "score": [0.5] * 900})) == [(0, "malformed", 900)]


def test_a_large_body_that_is_cut_short_has_no_rows(small_slices):
    batch = read(dumps({"scores": [[0.75, 0.25]] * 900})[:-9])
    assert (len(batch), reasons(batch)) == (0, [(0, "malformed", 1)])


def test_bad_lines_come_in_pieces():
    batches = pieces(gzip.compress(b"x\ny\n" * 10_000 + lines([{"score": 0.5}])))
    refused = [sum(each.rows for each in batch.rejections) for batch in batches]
    assert (sum(refused), sum(map(len, batches))) == (20_000, 1)
    assert max(refused) < 5000


def test_many_labels_come_in_pieces():
    batches = pieces({"labels": {f"order-{row}": "ok" for row in range(100_000)}})
    assert max(len(batch.labels) for batch in batches) < 50_000
    assert len({label.id for batch in batches for label in batch.labels}) == 100_000


@pytest.mark.parametrize("body", [{"score": [0.1, 0.2], "id": None}, lines([{"score": 0.1}] * 2)])
def test_a_redelivered_event_has_the_same_ids_and_times(body):
    event = message(body)
    event.headers = KSERVE_RESPONSE
    batch = decode([event, event], SCHEMA)
    assert batch.ids.tolist() == ["event-1/0", "event-1/1"] * 2
    assert batch.stated.all()
    assert len(set(batch.times)) == 1
