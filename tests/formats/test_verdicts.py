"""Verdicts in place of scores, in references, files and bodies."""

import math

import numpy as np
import pandas as pd
import pytest

from monitor.config.inputs import InputConfig
from monitor.config.model import LabelsConfig, ModelConfig
from monitor.errors import ConfigError, ScoreError
from monitor.formats.bodies.decode import decode
from monitor.formats.message import Message
from monitor.formats.tables.scores import read_scores
from monitor.loading import load_model
from monitor.sources.entries import entry_body
from tests.formats.test_multi_label import read, same, saved

# A judge that fails 90% of the bad answers, and 20% of the good ones.
COUNTS = {("fail", "bad"): 90, ("pass", "bad"): 10, ("fail", "good"): 180, ("pass", "good"): 720}
JUDGED = pd.DataFrame(
    [pair for pair, rows in COUNTS.items() for _ in range(rows)], columns=["verdict", "label"]
)


@pytest.fixture
def load(tmp_path):
    def load(frame=JUDGED, suffix=".csv", labels=LabelsConfig(), **settings):  # noqa: B008
        path = saved(frame, tmp_path / f"holdout{suffix}")
        config = ModelConfig(reference=path, labels=labels, input=InputConfig(**settings))
        return load_model("m", config)

    return load


def meaning(loaded, batch):
    """Each row's chance of the first class, at the reference's mix."""
    quantifier = loaded.model.quantifier
    return quantifier.posteriors(batch.scores, quantifier.training_prior)[:, 0]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_a_verdict_means_what_its_rows_labels_say(load, tmp_path, suffix):
    loaded = load(suffix=suffix)
    assert loaded.model.classes == ("bad", "good")
    live = saved(pd.DataFrame({"verdict": ["fail", " PASS"]}), tmp_path / f"live{suffix}")
    (batch,) = read_scores(live, loaded.schema)
    assert meaning(loaded, batch) == pytest.approx([90 / 270, 10 / 730], abs=0.002)


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        ({"verdict": ["fail", "pass"]}, {}),
        ([{"verdict": "fail"}, {"verdict": "pass"}], {}),
        (["fail", "pass"], {}),
        (b'{"verdict": "Fail"}\n"pass"', {}),
        ({"out": {"grades": ["fail", "pass"]}}, {"verdict": "out.grades"}),
        ([{"label": "fail"}, {"label": "pass"}], {"verdict": "label"}),
    ],
)
def test_bodies(load, body, settings):
    loaded = load(**settings)
    batch = read(body, loaded.schema)
    assert meaning(loaded, batch) == pytest.approx([90 / 270, 10 / 730], abs=0.002)
    assert batch.truths is None or not batch.truths.any()


def test_fields_follow_their_rows_through_a_large_body(load):
    verdicts, ids = ["fail", "pass", "maybe"] * 4000, list(map(str, range(12_000)))
    batch = read({"verdict": verdicts, "id": ids, "label": "bad"}, load().schema)
    assert batch.ids.tolist() == [key for key in ids if int(key) % 3 < 2]
    assert (batch.scores.argmax(axis=1).tolist(), set(batch.truths)) == ([0, 1] * 4000, {"bad"})


@pytest.mark.parametrize(
    ("body", "reason", "words"),
    [
        ({"verdict": "maybe"}, "unknown_class", "never shows the verdict 'maybe'"),
        (b"I cannot judge this.", "unknown_class", "'i cannot judge this.'"),
        ({"verdict": None}, "not_a_number", "the verdict is missing"),
        ({"verdict": {"a": 1}}, "malformed", "Send text or a number"),
        ({"scores": [0.5, 0.5]}, "malformed", "the reference has verdicts"),
    ],
)
def test_what_the_reference_cannot_explain_is_counted_and_named(load, body, reason, words):
    (rejection,) = read(body, load().schema).rejections
    assert (rejection.reason, rejection.rows) == (reason, 1)
    assert words in rejection.detail


def test_a_file_without_verdicts_is_told_the_option(load, tmp_path):
    live = saved(JUDGED.rename(columns={"verdict": "grade"}), tmp_path / "live.csv")
    with pytest.raises(ScoreError, match="--verdict-column"):
        list(read_scores(live, load().schema))


def test_scores_win_unless_the_verdict_is_named(load):
    rng = np.random.default_rng(0)
    both = JUDGED.assign(p_bad=(0.5 * (JUDGED["label"] == "bad") + rng.random(1000) / 2).round(4))
    both["p_good"] = 1 - both["p_bad"]
    assert not load(both).model.quantifier.verdicts
    assert load(both, verdict="verdict").model.quantifier.verdicts
    assert load(JUDGED.assign(score=rng.integers(1, 6, 1000))).model.quantifier.verdicts


@pytest.mark.parametrize("scale", [1, 100])
def test_a_confidence_that_is_right_stays_as_it_is(load, scale):
    rng = np.random.default_rng(0)
    sure, said = rng.uniform(0.5, 1, 20_000), rng.integers(2, size=20_000)
    labels = np.where(rng.random(20_000) < sure, said, 1 - said)
    frame = pd.DataFrame({"verdict": said, "confidence": scale * sure, "label": labels})
    loaded = load(frame, verdict="label", confidence="score")
    answers = [{"label": v, "score": scale * c} for v, c in ((0, 0.6), (0, 0.9), (1, 0.8), (1, 2))]
    batch = read(answers, loaded.schema)
    assert meaning(loaded, batch) == pytest.approx([0.6, 0.9, 0.2], abs=0.03)
    assert f"not from 0 to {scale}" in batch.rejections[0].detail


def test_labels_that_followed_the_verdict_are_weighted(load):
    partly = JUDGED.assign(
        label=JUDGED["label"].mask((JUDGED["verdict"] == "pass") & (JUDGED.index % 10 > 0))
    )
    loaded = load(partly, labels=LabelsConfig("by_score"))
    assert loaded.model.training_prior == pytest.approx([0.1, 0.9], abs=0.002)
    only_failed = JUDGED.assign(label=JUDGED["label"].mask(JUDGED["verdict"] == "pass"))
    with pytest.raises(ConfigError, match="no labelled row has the verdict 'pass'"):
        load(only_failed, labels=LabelsConfig("by_score"))


def test_each_version_has_its_own_table_or_scores(tmp_path):
    words = JUDGED.assign(verdict=JUDGED["verdict"].map({"fail": "no", "pass": "yes"}))
    scored = pd.DataFrame({"p_bad": [0.9, 0.3, 0.2] * 9, "label": ["bad", "good", "good"] * 9})
    scored["p_good"] = 1 - scored["p_bad"]
    frames = {"a": JUDGED, "b": words, "c": scored}
    paths = {name: saved(frame, tmp_path / f"{name}.csv") for name, frame in frames.items()}
    schema = load_model("m", ModelConfig(versions=paths)).schema
    rows = [{"verdict": "fail"}, {"verdict": "no", "version": "b"}, {"verdict": "no"}]
    batch = read([*rows, {"scores": [0.25, 0.75], "version": "c"}], schema)
    assert (batch.versions.tolist(), len(batch.rejections)) == ([0, 1, 2], 1)
    same(batch.scores[1:], [batch.scores[0], [0.25, 0.75]])


def test_a_multi_label_model_may_have_verdicts_for_some_classes(load):
    bad = 1 * (JUDGED["label"] == "bad")
    frame = pd.DataFrame({"verdict_wrong": JUDGED["verdict"], "label_wrong": bad})
    loaded = load(
        frame.assign(p_rude=0.2 + 0.5 * bad[::-1].to_numpy(), label_rude=bad[::-1].to_numpy())
    )
    assert loaded.model.classes == ("rude", "wrong")
    failed = read({"verdict": "fail"}, load().schema).scores[0, 0]
    for body, row in [
        ({"verdict_wrong": "fail", "p_rude": 0.25}, [0.25, failed]),
        ({"verdict": {"wrong": "fail"}, "scores": {"rude": 0.25, "wrong": 0}}, [0.25, failed]),
        ({"verdict": {"wrong": "fail", "other": "x"}}, [math.nan, failed]),
        ({"scores": {"rude": 0.25}}, [0.25, math.nan]),
    ]:
        same(read(body, loaded.schema).scores, [row])
    (rejection,) = read({"verdict_wrong": "maybe"}, loaded.schema).rejections
    assert rejection.detail.startswith("'wrong': the reference never shows the verdict 'maybe'")


@pytest.mark.parametrize(
    "entry",
    [{b"verdict": b"fail", b"segment": b"eu"}, {b"json": b'{"verdict":"fail"}', b"segment": b"eu"}],
)
def test_a_redis_entry(load, entry):
    batch = decode([Message(entry_body(entry))], load().schema)
    assert (batch.verdicts.tolist(), batch.segments.tolist()) == ([["fail"]], ["eu"])


def test_slips_in_a_reference_are_named(load, caplog):
    frame = JUDGED.assign(confidence=["#DIV/0!", *["0.9"] * 999])
    frame.loc[5, "label"] = "bda"
    load(frame)
    assert "line 2: the confidence is not a number" in caplog.text
    assert "'bda' is the label of only 1 of 999 rows" in caplog.text
