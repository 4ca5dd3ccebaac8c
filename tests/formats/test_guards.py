"""Guard models' own answers: posted unchanged, logged to a file, or given to a Reporter."""

import json
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from monitor.client.payloads import label_pairs, lines, score_payload
from monitor.config.inputs import InputConfig
from monitor.config.model import ModelConfig
from monitor.formats.bodies.decode import decode
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from monitor.formats.tables.by_class import left_aside
from monitor.formats.tables.scores import read_scores
from monitor.loading import load_model
from tests.formats.hugging_face import ANSWERS
from tests.formats.test_multi_label import read, same, saved

PIPELINE = json.loads(ANSWERS.read_text())
TOXIC = Schema(("insult", "toxic", "threat"), multi_label=True)
EXPECTED = [
    [next(e["score"] for e in text if e["label"] == name) for name in TOXIC.classes]
    for text in PIPELINE["batch"]
]


@pytest.fixture(params=["post", "file", "reporter"])
def door(request, tmp_path):
    def send(answer, schema):
        if request.param == "post":
            return read(answer.encode() if type(answer) is str else answer, schema)
        if request.param == "reporter":
            return read(b"\n".join(line for _, line in lines(score_payload(answer, {}))), schema)
        (path := tmp_path / "log.jsonl").write_text(json.dumps(answer) + "\n")
        (batch,) = read_scores(path, schema)
        return batch

    return send


def aside(tmp_path, answer, schema):
    (path := tmp_path / "sample.jsonl").write_text(json.dumps(answer) + "\n")
    return sorted(left_aside(path, schema))


def test_a_real_hugging_face_pipeline(door, tmp_path):
    same(door(PIPELINE["batch"], TOXIC).scores, EXPECTED)
    same(door(PIPELINE["one"], TOXIC).scores, EXPECTED[1:2])
    logits = door(PIPELINE["logits"], replace(TOXIC, input=InputConfig(logits=True)))
    np.testing.assert_allclose(logits.scores, EXPECTED, rtol=1e-5)
    for form in ("batch", "one"):
        assert aside(tmp_path, PIPELINE[form], TOXIC) == [
            "identity_hate",
            "obscene",
            "severe_toxic",
        ]


@pytest.mark.parametrize("form", ["top_only", "top_two"])
def test_only_its_top_classes_are_refused(door, form):
    batch = door(PIPELINE[form], TOXIC)
    assert (len(batch), sum(each.rows for each in batch.rejections)) == (0, 3)
    assert "top_k=None" in batch.rejections[0].detail


def test_openai_moderation(door, tmp_path):
    def result(high):
        scores = {"hate": 0.125, "self-harm/intent": high, "sexual/minors": 0.0, "illicit": None}
        return {
            "flagged": high > 0.5,
            "categories": {name: bool(score and score > 0.5) for name, score in scores.items()},
            "category_scores": scores,
            "category_applied_input_types": {name: ["text"] for name in scores},
        }

    schema = Schema(("self_harm_intent", "hate", "illicit"), multi_label=True)
    answer = {"id": "modr-1", "model": "omni-moderation-latest", "results": [result(0.75)]}
    batch = door(answer, schema)
    same(batch.scores, [[0.75, 0.125, np.nan]])
    assert batch.ids.tolist() == ["modr-1"]
    same(
        door(answer | {"results": [result(0.75), result(0.25)]}, schema).scores[:, 0], [0.75, 0.25]
    )
    assert aside(tmp_path, answer, schema) == ["sexual/minors"]


def test_detoxify(door, tmp_path):
    schema = Schema(("insult", "toxicity"), multi_label=True)
    one = {"toxicity": 0.75, "severe_toxicity": 0.125, "insult": 0.5}
    same(door(one, schema).scores, [[0.5, 0.75]])
    many = {name: [score, score / 2] for name, score in one.items()}
    same(door(many, schema).scores, [[0.5, 0.75], [0.25, 0.375]])
    assert aside(tmp_path, one, schema) == aside(tmp_path, many, schema) == ["severe_toxicity"]


def schema_of(tmp_path, rows, **settings):
    path = saved(pd.DataFrame(rows * 50), tmp_path / "holdout.csv")
    return load_model("m", ModelConfig(reference=path, input=InputConfig(**settings))).schema


def test_azure_content_safety(door, tmp_path):
    rows = [
        {"verdict_hate": a, "verdict_self_harm": b, "label_hate": a > 2, "label_self_harm": b > 2}
        for a, b in ((0, 0), (2, 4), (4, 2), (6, 0))
    ]
    schema = schema_of(tmp_path, rows)
    grades = {"Hate": 6, "SelfHarm": 2, "Sexual": 0, "Violence": 4}
    found = [{"category": name, "severity": grade} for name, grade in grades.items()]
    batch = door(answer := {"blocklistsMatch": [], "categoriesAnalysis": found}, schema)
    assert batch.verdicts.tolist() == [["6", "2"]]
    assert batch.scores.round().tolist() == [[1, 0]]
    assert aside(tmp_path, answer, schema) == ["Sexual", "Violence"]


LLAMA_GUARD = {"safe": (0, 0), "unsafe\nS1": (1, 0), "unsafe\nS1,S10": (1, 1), "unsafe\nS7": (0, 0)}


@pytest.mark.parametrize(("answer", "holds"), LLAMA_GUARD.items())
def test_llama_guard(door, tmp_path, answer, holds):
    rows = [
        {"verdict": text, "label_violence": a, "label_hate": b}
        for text, (a, b) in LLAMA_GUARD.items()
    ]
    names = {"violence": "S1", "hate": "S10"}
    batch = door(f"\n\n{answer}", schema := schema_of(tmp_path, rows, names=names))
    assert batch.scores.round().tolist() == [[*holds]]
    assert not len(door("unsafe", schema))  # for no known hazard

    chat = {"id": "c", "choices": [{"message": {"role": "assistant", "content": answer}}]}
    schema = schema_of(tmp_path, rows, names=names, verdict="choices.0.message.content")
    same(read(chat, schema).scores, batch.scores)

    whole = schema_of(tmp_path, [{"verdict": v, "label": v != "safe"} for v in LLAMA_GUARD])
    assert door(answer, whole).scores.argmax() == (answer != "safe")


def test_a_reporter_sends_tables_of_verdicts_and_of_labels(tmp_path):
    rows = [{"verdict_a": v, "verdict_b": v, "label_a": v, "label_b": v} for v in (0, 1)]
    frame = pd.DataFrame({"verdict_a": np.arange(90_000) % 2, "b": 1})
    payload = score_payload(None, {"verdict": frame, "id": "x"})
    batch = read(b"\n".join(line for _, line in lines(payload)), schema_of(tmp_path, rows))
    assert (payload.rows, batch.ids[-1]) == (90_000, "x/89999")
    assert batch.verdicts.tolist() == [["0", "1"], ["1", "1"]] * 45_000

    truths = pd.DataFrame({"label_a": [1, 0], "label_b": [True, False]})
    assert label_pairs(np.array([7, 8]), truths) == [
        (7, {"a": 1, "b": True}),
        (8, {"a": 0, "b": False}),
    ]
    assert label_pairs("x", {"a"}) == [("x", ["a"])]


KEYS = [
    *("scores", "score", "verdict", "confidence", "label", "labels", "judge_label", "id", "a", "b"),
    *("p_a", "verdict_a", "label_b", "confidence_a", "results", "category_scores", "column"),
    *("categoriesAnalysis", "category", "severity", "predictions", "classes", "sample_weight"),
]
VALUES = [
    None,
    True,
    0,
    1,
    0.5,
    -1.5,
    1e308,
    10**30,
    "",
    "a",
    "b",
    "safe",
    "unsafe\nS1",
    "[1]",
    "\ud800",
]


def jumble(rng, depth=3):
    if not depth or (kind := rng.random()) < 0.3:
        return rng.choice(VALUES)
    if kind < 0.55:
        return [jumble(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: jumble(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}


@pytest.mark.parametrize(
    "columns",
    [
        ("p_a", "label_a"),
        ("p_a", "p_b", "label_a", "label_b"),
        ("verdict_a", "confidence_a", "p_b", "label_a", "label_b"),
        ("verdict_a", "verdict_b", "label_a", "label_b"),
        ("verdict", "confidence", "label"),
    ],
)
def test_a_jumbled_body_spoils_no_other_and_gives_only_sound_rows(tmp_path, columns):
    def cell(name, yes):
        return 0.25 + yes / 2 if name.startswith(("p_", "confidence")) else yes

    rows = [{name: cell(name, yes) for name in columns} for yes in (0, 1)]
    schema, rng = schema_of(tmp_path, rows), random.Random(0)
    good = Message(json.dumps(rows[1]).encode())
    for _ in range(200):
        bodies = [{key: jumble(rng) for key in rng.sample(KEYS, 2)} for _ in range(5)]
        bodies += [rows[0] | {rng.choice(KEYS): jumble(rng)} for _ in range(4)] + [jumble(rng)]
        batch = decode([*(Message(json.dumps(each).encode()) for each in bodies), good], schema)
        same(batch.scores[batch.origins == 10], decode([good], schema).scores)
        known = ~np.isnan(batch.scores)
        assert known.any(axis=1).all()
        assert ((batch.scores[known] >= 0) & (batch.scores[known] <= 1)).all()
