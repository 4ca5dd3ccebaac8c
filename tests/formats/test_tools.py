"""Tables as the usual tools save them, and references that cannot be right."""

import logging

import numpy as np
import pandas as pd
import pytest

from monitor.advice import advised_reference
from monitor.config.inputs import InputConfig
from monitor.config.model import ModelConfig
from monitor.errors import ConfigError, ScoreError
from monitor.formats.schema import Schema
from monitor.formats.tables.reference import read_reference
from monitor.formats.tables.scores import read_scores
from tests.formats.tools import BINARY_TOOLS, NUMBERED_TOOLS, TOOLS, saved
from tests.support import draw

NAMES = ["ok", "not sure", "fraud"]
BINARY = Schema(("0", "1"), positive="1")
NAMED = Schema(("ok", "fraud"), positive="fraud")


def sample(width, rows=200):
    scores, labels = draw(np.random.default_rng(width), np.full(width, 1 / width), rows)
    return scores.round(6), labels


def assert_read(path, names, scores, labels):
    """As a reference, and as scores for a model whose classes are in another order."""
    config = ModelConfig(reference=path)
    reference = read_reference(config)
    order = [reference.classes.index(name) for name in names]
    assert len(reference.classes) == len(names)
    np.testing.assert_allclose(reference.scores[:, order], scores, atol=2e-6)
    assert [reference.classes[label] for label in reference.labels] == [names[i] for i in labels]
    read = np.concatenate([each.scores for each in read_scores(path, Schema.of(config, reference))])
    np.testing.assert_allclose(read[:, order], scores, atol=2e-6)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("names", [NAMES, ["no", "yes"], ["0", "1"], ["-1", "1"]], ids=",".join)
def test_tables_with_every_class(tmp_path, tool, names):
    scores, labels = sample(len(names))
    assert_read(saved(tmp_path, TOOLS[tool], names, scores, labels), names, scores, labels)


@pytest.mark.parametrize("tool", [*BINARY_TOOLS, *NUMBERED_TOOLS])
def test_tables_of_the_classes_0_and_1(tmp_path, tool):
    names, (scores, labels) = ["0", "1"], sample(2)
    write = (BINARY_TOOLS | NUMBERED_TOOLS)[tool]
    assert_read(saved(tmp_path, write, names, scores, labels), names, scores, labels)


@pytest.mark.parametrize("tool", NUMBERED_TOOLS)
def test_tables_of_numbered_classes(tmp_path, tool):
    names, (scores, labels) = ["0", "1", "2"], sample(3)
    assert_read(saved(tmp_path, NUMBERED_TOOLS[tool], names, scores, labels), names, scores, labels)


def scores_of(tmp_path, text, schema=BINARY, name="scores.csv"):
    (tmp_path / name).write_text(text)
    batches = list(read_scores(tmp_path / name, schema))
    assert not any(batch.rejections for batch in batches)
    return np.concatenate([batch.scores[:, 1] for batch in batches]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "id,prob_0,prob_1\n1,1,0\n0,0.25,0.75\n",
        "Exported,2027\n\nid,a,Prob 1\n105,1,0\n106,1,0.75\n",
        "0,1\n1,0\n0.25,0.75\n",
        ",0,1\n0,1,0\n1,0.25,0.75\n",
        "1.0,0.0\n0.25,0.75\n",
        "1.0,0.0,\n0.25,0.75,\n",
        "1,00;0,00\n0,25;0,75\n",
        "1.000e+00 0.000e+00\n2.5e-01 7.5e-01\n",
        "# scores of May\n# 1 0\n0 1\n0.75 0.25\n",
        "0.0\n0.75\n",
        "0\n0\n0.75\n",
        "score\n0\n0,75\n",
        '"x"\t"prob"\n"1"\t1\t0\n"2"\t0\t0.75\n',
        "   id  y_proba\n    1     0.00\n    2     0.75\n",
        "p_0\n1\n0.25\n",
        "Score,Score_0,Score_1\n1,1,0\n0.75,0.25,0.75\n",
        "score,prob_0,prob_1,is_0,is_1\n640,1,0,1,0\n700,0.25,0.75,0,1\n",
        "labels,scores\n\"['0', '1']\",\"[1.0, 0.0]\"\n['1' '0'],[0.75 0.25]\n",
        'proba\n"tensor([1., 0.])"\n"array([0.25, 0.75], dtype=float32)"\n',
        'scores\n"{1,0}"\n"c(0.25, 0.75)"\n',
        '"two\nlines",score\na,0\nb,0.75\n',
    ],
)
def test_a_row_of_data_is_never_the_header_nor_a_column_guessed(tmp_path, text):
    assert scores_of(tmp_path, text) == [0, 0.75]


@pytest.mark.parametrize(
    ("text", "schema", "words"),
    [
        ("id,x,y\n105,1,0\n106,0.3,0.7\n", BINARY, "--class-columns 0=x,1=y"),
        ("a,b,c,d\nok,fraud,1,0\nok,ok,0.3,0.7\n", NAMED, "--class-columns ok=c,fraud=d"),
        ("prob_0,prob_1\n0.3,0.7\n", NAMED, "--class-columns ok=prob_0,fraud=prob_1"),
        ("ok,0.3,0.7\nok,0.4,0.6\n", NAMED, "Write a header"),
        ("1,0\n0,1\n0.3,0.7\n", BINARY, "may be the classes"),
        ("y_proba,y_score\n0.3,0.7\n", BINARY, "--score-column y_proba"),
        ("a_0,a_1,b_0,b_1\n0.3,0.7,0.2,0.8\n", BINARY, "--class-columns 0=a_0,1=a_1"),
        ("age,credit_score\n31,0.7\n", BINARY, "--score-column credit_score"),
        ("prob_0,prob_1,prob_2\n0.2,0.3,0.5\n0.5,0.5,0\n", BINARY, "'prob_2' .* reference lacks"),
        ("ok,fraud,spam\n0.2,0.3,0.5\n", NAMED, "'spam' .* reference lacks"),
        ("id,kind,score\n1,ok,0.9\n1,fraud,0.1\n2,fraud,0.6\n2,ok,0.4\n", NAMED, "Pivot"),
        ("prediction_label,prediction_score\n" + "0,0.9\n1,0.8\n" * 10, BINARY, "confidence"),
        ("score,timestamp\n0.5,202701\n", BINARY, "YYYYMM"),
        ("score,timestamp\n0.5,2026\n", BINARY, "years"),
    ],
)
def test_doubt_is_refused_with_the_remedy(tmp_path, text, schema, words):
    with pytest.raises(ScoreError, match=words):
        scores_of(tmp_path, text, schema)


def test_lines_of_label_and_score_are_a_table_only_if_the_scores_show_it(tmp_path):
    line = '{{"label": 0, "score": {}}}\n'.format
    assert scores_of(tmp_path, line(0.25) + line(0.75), name="a.jsonl") == [0.25, 0.75]
    (tmp_path / "a.jsonl").write_text(line(0.99) + line(0.75))
    assert sum(map(len, read_scores(tmp_path / "a.jsonl", BINARY))) == 0


def test_a_folders_names_give_fields(tmp_path):
    frame = pd.DataFrame({"score": [0.25, 0.5], "segment": ["eu", "New York"]})
    frame.to_parquet(tmp_path / "out", partition_cols=["segment"])
    batches = list(read_scores(tmp_path / "out", BINARY))
    assert {batch.segments[0]: batch.scores[0, 1] for batch in batches} == {
        "eu": 0.25,
        "New York": 0.5,
    }


def test_a_data_frame_is_read_as_its_file_is():
    scores, labels = sample(2)
    frame = pd.DataFrame({"y_true": labels, "y_proba": scores[:, 1]}, index=range(200, 0, -1))
    frame["timestamp"] = pd.Timestamp("2027-01-02T06:00Z")
    reference = read_reference(ModelConfig(reference="unused"), frame)
    assert reference.labels.tolist() == labels.tolist()
    (batch,) = read_scores(frame, BINARY)
    np.testing.assert_allclose(batch.scores, scores, atol=2e-6)
    assert set(batch.times) == {1798869600}


@pytest.fixture
def load(tmp_path, caplog):
    def load(columns, **settings):
        pd.DataFrame(columns).to_csv(tmp_path / "ref.csv", index=False)
        with caplog.at_level(logging.WARNING):
            return advised_reference(ModelConfig(reference=tmp_path / "ref.csv", **settings))

    return load


@pytest.mark.parametrize("blank", ["NA", "NaN", "NULL", "\\N", "<NA>", "None", "#N/A"])
def test_a_missing_label_leaves_its_row_out(load, blank):
    scores, labels = sample(2)
    reference = load({"label": [blank, *labels[1:]], "score": scores[:, 1]})
    assert reference.labels.tolist() == labels[1:].tolist()


def test_one_column_that_names_both_classes(load):
    scores, labels = sample(2)
    names = np.take(["stay", "leave"], labels)
    reference = load({"target": names, "prediction_0_for_stay_1_for_leave": scores[:, 1]})
    assert (reference.classes, reference.labels.tolist()) == (("stay", "leave"), labels.tolist())


@pytest.mark.parametrize("names", [["no", "yes"], ["1", "2"]])
def test_columns_that_the_labels_do_not_name_get_a_mapping(load, names):
    scores, labels = sample(2)
    with pytest.raises(ConfigError, match='"{}": "prob_0", "{}": "prob_1"'.format(*names)):
        load({"label": np.take(names, labels), "prob_0": scores[:, 0], "prob_1": scores[:, 1]})


def test_none_may_be_a_class(load):
    scores, labels = sample(3)
    names = ["None", "mild", "severe"]
    reference = load({"label": np.take(names, labels)} | dict(zip(names, scores.T, strict=True)))
    assert (reference.classes, reference.labels.tolist()) == (tuple(names), labels.tolist())


def test_a_label_column_that_was_named_must_exist(load):
    scores, labels = sample(2)
    with pytest.raises(ConfigError, match=r"no column 'truht'.*predict 'truth'"):
        load(
            {"truth": labels, "score": scores[:, 1]},
            input=InputConfig(label="truht"),
        )


@pytest.mark.parametrize("order", [[1, 0], [1, 0, 2, 3], [1, 2, 0]])
def test_swapped_columns_are_refused(load, order):
    scores, labels = sample(len(order), 400)
    with pytest.raises(ConfigError, match="swapped"):
        load({"label": labels} | {f"p_{own}": scores[:, at] for own, at in enumerate(order)})


@pytest.mark.parametrize("share", [0.05, 0.3, 0.5, 0.9])
def test_the_winners_confidence_is_refused_or_doubted(load, caplog, share):
    scores, labels = draw(np.random.default_rng(0), [1 - share, share], 1000)
    try:
        load({"label": labels, "score": scores.max(axis=1)})
    except ConfigError as error:
        logging.warning(error)
    assert "confidence in the predicted class" in caplog.text


@pytest.mark.parametrize("truth", ["target", "Purchase"])
def test_a_weak_models_confidence_is_refused_where_label_is_its_prediction(load, truth):
    scores, labels = draw(np.random.default_rng(0), [0.4, 0.6], 300, separation=0.4)
    with pytest.raises(ConfigError, match="confidence in the predicted class"):
        load({truth: labels, "Label": scores.argmax(axis=1), "Score": scores.max(axis=1)})


@pytest.mark.parametrize("tool", ["Spark", "BigQuery ML"])
def test_whole_rows_of_two_classes_are_not_taken_for_a_confidence(tmp_path, caplog, tool):
    path = saved(tmp_path, (TOOLS | NUMBERED_TOOLS)[tool], ["0", "1"], *sample(2))
    schema = Schema(
        ("0", "1"), "1", input=InputConfig(label="label" if tool == "Spark" else "kind")
    )
    assert sum(map(len, read_scores(path, schema))) == 200
    assert "confidence" not in caplog.text


@pytest.mark.parametrize(("theirs", "ours"), [("2.0", "2"), ("2", "2.0"), ("2.0", "2.0")])
def test_a_segments_code_takes_the_references_spelling(load, theirs, ours):
    scores, labels = sample(2)
    reference = load({"label": labels, "score": scores[:, 1], "segment": ours})
    schema = Schema.of(ModelConfig(reference="unused"), reference)
    (batch,) = read_scores({"score": [0.5] * 4, "segment": [theirs, "3.0", "2.10", None]}, schema)
    assert batch.segments.tolist() == [ours, "3", "2.10", ""]
    (batch,) = read_scores(pd.DataFrame({"score": 0.5, "segment": [2, None]}), schema)
    assert batch.segments.tolist() == [ours, ""]


def test_a_rare_class_that_never_wins_is_not_doubted(load, caplog):
    rng = np.random.default_rng(0)
    fraud = rng.random(2000) ** 4 * 0.45
    load({"label": (rng.random(2000) < fraud) * 1, "p_0": 1 - fraud, "p_1": fraud})
    assert not caplog.records


def test_what_may_be_wrong_is_doubted(load, caplog):
    scores, _ = sample(2)
    load({"label": scores.argmax(axis=1), "score": scores[:, 1]})
    assert "may be the prediction" in caplog.text
    load({"label": 0, "score": scores[:, 1]})
    assert "no row has the label '1'" in caplog.text
