"""Multi-label references, rows and labels."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from monitor.batch import NO, NO_TRUTH, UNSURE, YES
from monitor.config.inputs import InputConfig
from monitor.config.model import LabelsConfig, ModelConfig
from monitor.errors import ConfigError
from monitor.formats.bodies.decode import decode
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from monitor.formats.tables.reference import read_reference
from monitor.formats.tables.scores import read_scores
from monitor.formats.tables.sheet import read_sheet
from monitor.sources.entries import entry_body

NAN = math.nan
CLASSES = ("toxic", "self-harm", "spam")
SCHEMA = Schema(CLASSES, multi_label=True)


def table(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    labels = 1 * (rng.random((rows, 3)) < [0.3, 0.1, 0.5])
    scores = (1 / (1 + np.exp(-rng.normal(3 * labels - 2)))).round(5)
    columns = [f"{start}_{name}" for start in ("p", "label") for name in CLASSES]
    return pd.DataFrame(dict(zip(columns, [*scores.T, *labels.T], strict=True)))


def saved(frame, path):
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    return path


def read(body, schema=SCHEMA):
    return decode([Message(body if type(body) is bytes else json.dumps(body).encode())], schema)


def same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
@pytest.mark.parametrize("naming", ["p_{}", "{}", "{}_score"])
def test_each_class_has_the_reference_of_its_own_rows(tmp_path, suffix, naming):
    frame = table().astype(float)
    frame.loc[:49, "label_spam"] = frame.loc[100:129, "p_toxic"] = NAN
    named = frame.rename(columns={f"p_{name}": naming.format(name) for name in CLASSES})
    path = saved(named, tmp_path / f"holdout{suffix}")
    config = ModelConfig(reference=path, labels=LabelsConfig("random"))
    reference = read_reference(config)
    assert reference.multi_label
    assert reference.classes == CLASSES
    for name in CLASSES:
        own, rows = reference.of_class(name), frame[[f"p_{name}", f"label_{name}"]].dropna()
        assert (own.classes, own.multi_label, own.weights) == ((f"not {name}", name), False, None)
        same(own.scores, np.c_[1 - rows.iloc[:, 0], rows.iloc[:, 0]])
        assert own.labels.tolist() == rows.iloc[:, 1].tolist()

    (batch,) = read_scores(path, Schema.of(config, reference))
    same(batch.scores, frame.iloc[:, :3])
    assert batch.truths.tolist() == frame.iloc[:, 3:].fillna(NO_TRUTH).to_numpy().tolist()


def test_a_label_column_keeps_a_reference_single_label(tmp_path):
    path = tmp_path / "holdout.csv"
    path.write_text("p_a,p_b,label_a,label_b,label\n0.9,0.1,1,0,a\n0.2,0.8,0,1,b\n")
    assert not read_reference(ModelConfig(reference=path)).multi_label


def test_one_class_is_enough_and_labels_without_scores_are_named(tmp_path, caplog):
    path = saved(table().drop(columns=["p_spam", "p_self-harm"]), tmp_path / "holdout.csv")
    reference = read_reference(config := ModelConfig(reference=path))
    assert reference.classes == ("toxic",)
    assert "['self-harm', 'spam'] have labels but no scores" in caplog.text
    for body in ({"score": 0.25}, {"scores": [0.25]}, {"toxic": 0.25, "spam": 0.5}):
        assert read(body, Schema.of(config, reference)).scores.tolist() == [[0.25]]


def test_labels_that_followed_one_class_score_are_weighted_for_that_class(tmp_path):
    frame = table(20_000)
    truth = frame["label_toxic"].mean()
    unseen = np.random.default_rng(1).random(len(frame)) > 0.1 + 0.8 * frame["p_toxic"]
    frame["label_toxic"] = frame["label_toxic"].mask(unseen)
    reference = read_reference(ModelConfig(reference=saved(frame, tmp_path / "log.csv")))
    toxic = reference.of_class("toxic")
    assert toxic.labels.mean() > truth + 0.2
    assert np.average(toxic.labels, weights=toxic.weights) == pytest.approx(truth, abs=0.02)
    assert reference.of_class("spam").weights is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda f: f.assign(p_spam=1 - f["p_spam"]),
            "'spam': the scores rank the labels backwards",
        ),
        (lambda f: f.assign(label_spam=NAN), "'spam': no row has both a label"),
        (lambda f: f.assign(label_spam=["maybe", *f["label_spam"][1:]]), "line 2: 'maybe'"),
        (lambda f: f.assign(p_spam=100 * f["p_spam"]), "expected 0 to 1"),
    ],
)
def test_a_faulty_reference_is_refused_with_its_cause(tmp_path, change, words):
    with pytest.raises(ConfigError, match=words):
        read_reference(ModelConfig(reference=saved(change(table()), tmp_path / "holdout.csv")))


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ({"scores": [0.9, 0.8, 0.7]}, [[0.9, 0.8, 0.7]]),
        ({"scores": [[0.9, None, 0.7], [0, 0, 0]]}, [[0.9, NAN, 0.7], [0, 0, 0]]),
        ({"scores": {"spam": 0.7, "other": 0.1}}, [[NAN, NAN, 0.7]]),
        ({"scores": [{"spam": 0.7}, {"Self_Harm": 0.2}]}, [[NAN, NAN, 0.7], [NAN, 0.2, NAN]]),
        ({"scores": {"spam": [0.7, 0.1]}}, [[NAN, NAN, 0.7], [NAN, NAN, 0.1]]),
        ({"p_spam": 0.7, "spam": True, "id": "a"}, [[NAN, NAN, 0.7]]),
        ({"scores": [[0.7, 0.1]], "classes": ["spam", "toxic"]}, [[0.1, NAN, 0.7]]),
        ({"score": [0.7, 0.1], "column": "spam"}, [[NAN, NAN, 0.7], [NAN, NAN, 0.1]]),
    ],
)
def test_a_row_may_lack_classes(body, rows):
    batch = read(body)
    assert not batch.rejections
    same(batch.scores, rows)


def test_logits_go_through_a_sigmoid():
    schema = Schema(CLASSES, multi_label=True, input=InputConfig(logits=True))
    same(read({"scores": [0, math.log(3), None]}, schema).scores, [[0.5, 0.75, NAN]])


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ([0.5, 1.5, 0.5], "bad_sum"),
        ([0.5, -0.1, None], "negative"),
        ([0.5, "high", 0.5], "not_a_number"),
        ({"other": 0.5}, "not_a_number"),
        ([0.5, 0.5], "wrong_width"),
        ([{"label": "toxic", "score": 0.9}], "wrong_width"),  # Only the top class is no sample.
    ],
)
def test_a_bad_row_spoils_only_itself(row, reason):
    batch = read({"scores": [[0.25, 0.5, 1], row]})
    assert batch.scores.tolist() == [[0.25, 0.5, 1]]
    assert [(each.reason, each.rows) for each in batch.rejections] == [(reason, 1)]


LABELS = [
    (["spam", "toxic"], (YES, NO, YES)),
    (["spam"], (NO, NO, YES)),
    ("spam", (NO, NO, YES)),
    ([], (NO, NO, NO)),
    ({"toxic": True, "spam": False, "other": True}, (YES, NO_TRUTH, NO)),
    ({"toxic": "unsure", "spam": 1}, (UNSURE, NO_TRUTH, YES)),
]


@pytest.mark.parametrize(("label", "truths"), LABELS)
def test_a_label_reads_the_same_late_and_beside_its_row(label, truths):
    late = read({"labels": {"a": label}, "judge_labels": {"a": label}}).labels
    assert [(each.name, each.by_judge) for each in late] == [(truths, False), (truths, True)]
    one = read({"scores": [0.5] * 3, "label": label, "judge_label": label})
    assert one.truths.tolist() == one.judged.tolist() == [[*truths]]
    two = read({"scores": [[0.5] * 3] * 2, "label": [None, label]})
    assert two.truths.tolist() == [[NO_TRUTH] * 3, [*truths]]


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("None", "may mean no class"),
        ({"toxic": True, "spma": True}, "Write 'spam'"),
        ({"toxic": None}, "cannot be taken back"),
    ],
)
def test_a_label_that_would_be_lost_is_refused(label, words):
    batch = read({"labels": {"a": label, "b": {"toxic": True, "violence": False}}})
    assert [each.id for each in batch.labels] == ["b"]
    assert words in batch.refused_labels[0].detail


def test_labels_that_say_nothing_or_are_misspelt():
    sent = {"a": None, "b": "", "c": "unsure", "d": {}, "e": ["toxc"], "f": {"spam": "perhaps"}}
    batch = read({"labels": sent})
    assert [(each.id, each.name) for each in batch.labels] == [("a", None), ("c", "unsure")]
    assert [each.reason for each in batch.refused_labels] == ["unknown_class"] * 2
    batch = read({"scores": [0.5] * 3, "label": ["toxc", "spam"]})
    assert (batch.truths.tolist(), len(batch.refused_labels)) == ([[NO_TRUTH] * 3], 1)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_columns_match_however_their_words_are_divided(tmp_path, suffix):
    row = {"p_SelfHarm": 0.25, "p_severe_toxic": 0.5, "Label Self Harm": 1, "label_scam": 1}
    (batch,) = read_scores(saved(pd.DataFrame([row]), tmp_path / f"live{suffix}"), SCHEMA)
    same(batch.scores, [[NAN, 0.25, NAN]])
    assert batch.truths.tolist() == [[NO_TRUTH, YES, NO_TRUTH]]


def test_a_filled_sheet():
    sheet = b"id;Label Toxic;label_self_harm;label_spam\na;1;;no\nb;;;\nc;2;;\nd;;unsure;0\n"
    batch = decode([Message(sheet, documents=lambda: read_sheet(sheet, SCHEMA))], SCHEMA)
    found = {each.id: each.name for each in batch.labels}
    assert found == {"a": (YES, NO_TRUTH, NO), "d": (NO_TRUTH, UNSURE, NO)}
    assert batch.refused_labels[0].detail.startswith("id 'c': '2' does not say")


def test_a_class_that_begins_late_is_read(tmp_path):
    late = pd.DataFrame({"toxic": np.full(200_000, 0.25), "spam": NAN, "self-harm": 0.0})
    late.iloc[-1] = 0.5
    saved(late[["toxic"]][:1], tmp_path / "part-0.csv")
    saved(late, tmp_path / "part-1.csv")
    scores = np.concatenate([batch.scores for batch in read_scores(tmp_path, SCHEMA)])
    same(scores[[0, 1, -1]], [[0.25, NAN, NAN], [0.25, 0, NAN], [0.5, 0.5, 0.5]])


@pytest.mark.parametrize(
    "entry",
    [
        {b"p_toxic": b"0.25", b"label": b'["toxic", "spam"]'},
        {
            b"scores": b'{"toxic": 0.25}',
            b"label_toxic": b"1",
            b"label_self-harm": b"0",
            b"label_spam": b"true",
        },
        {
            b"json": b'{"results": [{"category_scores": {"toxic": 0.25}}]}',
            b"label": b'["spam", "toxic"]',
        },
    ],
)
def test_a_redis_entry(entry):
    batch = read(entry_body(entry))
    same(batch.scores, [[0.25, NAN, NAN]])
    assert batch.truths.tolist() == [[YES, NO, YES]]
