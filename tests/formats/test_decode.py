"""Our own body forms, and the fields beside the scores."""

import gzip
import math
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy.special import expit, softmax

from monitor import limits
from monitor.batch import Label
from monitor.config.inputs import InputConfig
from monitor.formats.bodies.decode import decode
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from tests.formats.senders import dumps, lines, message

SCHEMA = Schema(("ok", "fraud"), positive="fraud", version="7")
SIX = 1798869600.0  # 2027-01-02T06:00:00Z


def read(*bodies, schema=SCHEMA, **settings):
    return decode(list(map(message, bodies)), replace(schema, input=InputConfig(**settings)))


def reasons(batch):
    return sorted((each.origin, each.reason, each.rows) for each in batch.rejections)


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ({"scores": [[0.9, 0.1], {"fraud": 0.8, "ok": 0.2}]}, [[0.9, 0.1], [0.2, 0.8]]),
        ({"scores": [0.9, 0.1]}, [[0.9, 0.1]]),
        ({"scores": {"1": 0.1, "0": 0.9}}, [[0.9, 0.1]]),
        ({"scores": [0.1, 0.9], "classes": ["fraud", "ok"]}, [[0.9, 0.1]]),
        ({"score": 0.1}, [[0.9, 0.1]]),
        ({"score": [0.3, 0.7]}, [[0.7, 0.3], [0.3, 0.7]]),
        ({"score": [0.25] * 99}, [[0.75, 0.25]] * 99),
        ({"scores": [[1, 0], [0.0, 1.0]] * 40}, [[1, 0], [0, 1]] * 40),
        ({"scores": [0.33, 0.66]}, [[0.33, 0.66]]),
        ({"p_fraud": 0.1, "p_ok": 0.9, "score": 640}, [[0.9, 0.1]]),
        ([[0.9, 0.1]], [[0.9, 0.1]]),
        (b'\xef\xbb\xbf{\r\n "scores": [\r\n  [0.9, 0.1]\r\n ]\r\n}\r\n', [[0.9, 0.1]]),
    ],
)
def test_own_forms(body, rows):
    batch = read(body)
    assert batch.scores.dtype == np.float32
    np.testing.assert_allclose(batch.scores, rows, rtol=1e-6)
    assert not batch.rejections


def test_the_complement_is_taken_before_narrowing():
    assert read({"score": 1 - 1e-12}).scores[0, 0] == pytest.approx(1e-12, rel=1e-3)


@pytest.mark.parametrize("good", [1, 60])
@pytest.mark.parametrize(
    ("row", "reason", "words"),
    [
        ("[NaN, 0.5]", "not_a_number", "NaN"),
        ("[1e999, 0]", "not_a_number", "infinite"),
        ("[null, 1.0]", "not_a_number", "missing"),
        ('["half", 0.5]', "not_a_number", "not a number"),
        ("[true, false]", "not_a_number", "not a number"),
        ("[[0.5], [0.5]]", "not_a_number", "not a number"),
        (f"[{'9' * 400}, 0]", "not_a_number", "not a number"),
        ("null", "not_a_number", "not a row"),
        ('"ok"', "not_a_number", "not a row"),
        ("[-2.1, 3.1]", "negative", "input.logits"),
        ("[90, 10]", "bad_sum", "percentages"),
        ("[1e300, 1.0]", "bad_sum", "logits"),
        ("[0.9, 0.8]", "bad_sum", "label_<class>"),
        ("[1.0]", "wrong_width", "1 scores for 2 classes"),
        ("0.5", "wrong_width", "not a row"),
        ("[0.2, 0.3, 0.5]", "wrong_width", "3 scores for 2 classes"),
        ('{"ok": 1.0}', "wrong_width", "'fraud' has no score"),
        ('{"ok": 0.5, "spam": 0.5}', "unknown_class", "'spam'"),
    ],
)
def test_a_bad_row_spoils_only_itself(row, reason, words, good):
    rows = ", ".join(["[0.75, 0.25]"] * good + [row, "[0.5, 0.5]"])
    batch = read(f'{{"scores": [{rows}], "id": "r"}}'.encode())
    assert batch.scores.tolist() == [[0.75, 0.25]] * good + [[0.5, 0.5]]
    assert batch.ids[-2:].tolist() == [f"r/{good - 1}", f"r/{good + 1}"]
    assert reasons(batch) == [(0, reason, 1)]
    assert batch.rejections[0].detail.startswith(f"row {good}: ")
    assert words in batch.rejections[0].detail


def test_rows_and_faults_keep_their_message():
    many = {"scores": [[0.5, 0.5]] * 60}
    batch = read({"score": 0.25}, b"oops", many, {"scores": [[2, 2], [1, 0], [3, 3]]}, {"score": 1})
    assert batch.origins.tolist() == [0, *[2] * 60, 3, 4]
    assert batch.scores[:, 1].tolist() == [0.25, *[0.5] * 60, 0, 1]
    assert reasons(batch) == [(1, "malformed", 1), (3, "bad_sum", 2)]


def test_a_bad_line_spoils_only_itself():
    batch = read(b'{"score": 0.25}\r\n\n{"score": 0.\n[[[\n{"score": NaN}\n{"score": 0.5}')
    assert batch.scores[:, 1].tolist() == [0.25, 0.5]
    assert reasons(batch) == [(0, "malformed", 2), (0, "not_a_number", 1)]


@pytest.mark.parametrize(
    "body", [b"", b"0.5", b"null", b"{}", b"\xff\x00", b"\x1f\x8bx", b'{"scores": [\n [0.9, 0.1]\n']
)
def test_what_is_no_body_is_one_rejection(body):
    batch = read(body)
    assert (len(batch), reasons(batch)) == (0, [(0, "malformed", 1)])


def test_an_empty_list_is_explained_but_is_no_row():
    assert reasons(read({"scores": []})) == [(0, "malformed", 0)]


@pytest.mark.parametrize(
    ("classes", "words"), [(("a", "b"), "positive_class"), (("a", "b", "c"), "3 classes")]
)
def test_a_single_score_needs_a_positive_class(classes, words):
    batch = read({"score": [0.1, 0.2]}, schema=Schema(classes))
    assert reasons(batch) == [(0, "wrong_width", 2)]
    assert words in batch.rejections[0].detail


def test_keys_are_class_names_before_they_are_positions():
    assert read({"scores": {"0": 1, "1": 0}}, schema=Schema(("1", "0"))).scores.tolist() == [[0, 1]]
    batch = read({"scores": {"0": 1, "1": 0}}, schema=Schema(("1", "2")))
    assert reasons(batch) == [(0, "unknown_class", 1)]


def test_logits():
    rows = [[-3.0, 2.5], [900.0, 899.0]]
    batch = read({"scores": rows}, {"score": [-2.0, 0.5]}, b'{"scores": [NaN, 1]}', logits=True)
    np.testing.assert_allclose(batch.scores[:2], softmax(rows, axis=1), rtol=1e-6)
    np.testing.assert_allclose(batch.scores[2:, 1], expit([-2, 0.5]), rtol=1e-6)
    assert reasons(batch) == [(2, "not_a_number", 1)]


def test_fields_are_one_value_or_one_per_row():
    batch = read(
        {"score": [0.1, 0.2], "segment": "eu", "id": "a", "timestamp": [SIX, None]},
        Message(dumps({"score": [0.3, 0.4], "segment": [None, 7], "id": [12, None]}), time=5.0),
        {"scores": [0.5, 0.5], "id": "b", "label": "fraud"},
        [{"score": 0.6, "segment": "us"}, {"score": 0.7, "segment": True}],
    )
    assert batch.segments.tolist() == ["eu", "eu", "", "7", "", "us", "true"]
    assert batch.ids.tolist() == ["a/0", "a/1", "12", "", "b", "", ""]
    assert batch.truths.tolist() == ["", "", "", "", "fraud", "", ""]
    np.testing.assert_array_equal(batch.times[:5], [SIX, math.nan, 5, 5, math.nan])


@pytest.mark.parametrize(
    ("fields", "reason", "rows"),
    [
        ({"segment": ["eu"]}, "malformed", 2),
        ({"timestamp": [SIX] * 3}, "malformed", 2),
        ({"segment": {"region": "eu"}}, "malformed", 2),
        ({"segment": ["eu", "\ud800"]}, "malformed", 1),
        ({"segment": ["eu", "x" * (limits.NAME_LENGTH + 1)]}, "over_limit", 1),
        ({"id": "x" * (limits.ID_LENGTH + 1)}, "over_limit", 2),
        ({"version": "8"}, "wrong_version", 2),
        ({"version": [7, 8]}, "wrong_version", 1),
        ({"timestamp": [SIX, "soon"]}, "bad_timestamp", 1),
    ],
)
def test_a_bad_field_spoils_the_rows_that_it_describes(fields, reason, rows):
    batch = read({"score": 0.5}, {"score": [0.1, 0.2], **fields})
    assert (len(batch), reasons(batch)) == (3 - rows, [(1, reason, rows)])


@pytest.mark.parametrize(
    "stamp",
    [
        *(SIX, int(SIX * 1e3), int(SIX * 1e6), int(SIX) * 10**9, "1798869600", "1798869600000"),
        *("2027-01-02T06:00:00Z", "2027-01-02T08:00:00+02:00", "2027-01-02 06:00:00 UTC"),
        *("2027-01-02T07:00:00", "2027-01-02 07:00:00.000000000", "2027/1/2 7:00"),
        *(
            "2027-01-02 01:00:00 -0500",
            "20270102T060000Z",
            "Sat, 02 Jan 2027 06:00:00 GMT",
            "2 January 2027 07:00",
            "02.01.2027 07:00",
        ),
    ],
)
def test_timestamps(stamp):
    paris = replace(SCHEMA, timezone=ZoneInfo("Europe/Paris"))
    assert read({"score": 0.5, "timestamp": stamp}, schema=paris).times.tolist() == [SIX]


@pytest.mark.parametrize(
    "stamp",
    [
        "01/02/2027",
        "01.13.2027 06:00",
        "2 Jan 2027 6:00 PM",
        "2027-13-01",
        "1969-01-01",
        "9999-01-01",
        True,
        -1,
        1e30,
    ],
)
def test_doubtful_timestamps_are_refused(stamp):
    assert reasons(read({"score": 0.5, "timestamp": stamp})) == [(0, "bad_timestamp", 1)]


def test_labels():
    labels = {"a": "fraud", "b": 1, "c": True, "d": "spam", "e": None, "f": [], "g" * 501: "ok"}
    batch = read({"score": 0.5}, {"labels": labels})
    names = {"a": "fraud", "b": "1", "c": "true", "d": "spam", "e": None}
    assert batch.labels == tuple(Label(1, *pair) for pair in names.items())
    refused = [(each.origin, each.reason) for each in batch.refused_labels]
    assert refused == [(1, "malformed"), (1, "over_limit")]
    assert not batch.rejections


@pytest.mark.parametrize(
    ("classes", "label"), [(("0", "1"), 1.0), (("False", "True"), True), (("a", "A"), "A")]
)
def test_labels_take_their_class_spelling(classes, label):
    bodies = {"scores": [0.5, 0.5], "label": label}, {"labels": {"r": label}}
    batch = read(*bodies, schema=Schema(classes))
    assert (batch.truths[0], batch.labels[0].name) == (classes[1], classes[1])


def test_a_log_shippers_labels_are_no_late_labels():
    batch = read({"score": 0.5, "labels": {"app": "checkout"}})
    assert (len(batch), batch.labels) == (1, ())


def test_an_application_log():
    line = {"out": [{"proba": [0.75, 0.25]}], "at": SIX, "http.id": 4, "label": "ok", "score": 9}
    paths = {"scores": "out.0.proba", "timestamp": "at", "id": "http.id", "label": "truth"}
    batch = read(line, {"score": 0.5, "id": "own"}, **paths)
    assert batch.scores[:, 1].tolist() == [0.25, 0.5]
    assert (batch.times[0], batch.ids.tolist()) == (SIX, ["4", "own"])
    assert batch.truths.tolist() == ["", ""]
    assert "input.scores" in read({"answer": [0.75, 0.25]}).rejections[0].detail


@pytest.mark.parametrize(("depth", "rows"), [(64, 1), (100_000, 0)])
def test_nesting(depth, rows):
    batch = read(f'{{"score": 0.5, "a": {"[" * depth + "]" * depth}}}'.encode())
    assert (len(batch), reasons(batch)) == (rows, [] if rows else [(0, "over_limit", 1)])


@pytest.mark.parametrize("depth", range(600, 1000, 50))
@pytest.mark.parametrize("form", ['{"scores": [[0.5, 0.5], %s]}', '{"predictions": %s}', "%s"])
def test_a_row_nested_nearly_too_deep_spoils_no_other_body(form, depth):
    batch = read((form % ("[" * depth + "]" * depth)).encode(), {"score": 0.25})
    assert batch.scores[batch.origins == 1].tolist() == [[0.75, 0.25]]


def test_the_body_limit_holds_after_decompression():
    body = dumps({"score": 0.5}).ljust(limits.BODY_BYTES)
    batch = read(gzip.compress(body, 1), gzip.compress(body + b" ", 1))
    assert (batch.origins.tolist(), reasons(batch)) == ([0], [(1, "over_limit", 1)])


def test_gzip_of_several_members():
    assert len(read(gzip.compress(lines([{"score": 0.5}])) * 3)) == 3
