"""References, and the schema that follows from one."""

import csv
import gzip

import numpy as np
import pytest
from scipy.special import softmax

from monitor.config.inputs import InputConfig
from monitor.config.model import LabelsConfig, ModelConfig
from monitor.errors import ConfigError
from monitor.formats.schema import Schema
from monitor.formats.tables.reference import read_reference
from tests.formats.senders import SUFFIXES, write_file
from tests.formats.test_decode import read
from tests.support import dataset


@pytest.fixture
def load(tmp_path):
    def load(text, **settings):
        path = tmp_path / "holdout"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_reference(ModelConfig(reference=path, **settings))

    return load


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_gives_the_same_reference(tmp_path, suffix):
    columns = {
        "p_10": [0.1, 0.7],
        "p_2": [0.89, 0.3],
        "p_no": [0.0, 0.0],
        "label": [2, 10],
        "segment": ["eu", None],
        "timestamp": ["01/02/2027", "never"],
    }
    reference = read_reference(ModelConfig(reference=write_file(tmp_path / f"a{suffix}", columns)))
    assert reference.classes == ("10", "2", "no")
    assert reference.scores.tolist() == [[0.1, 0.89, 0], [0.7, 0.3, 0]]
    assert reference.labels.tolist() == [1, 0]
    assert reference.segments.tolist() == ["eu", ""]
    assert reference.skipped == ()


def test_real_scores_match_the_standard_reader():
    path = dataset("news20_cleanlab") / "reference.csv.gz"
    with gzip.open(path, "rt") as file:
        header, *rows = csv.reader(file)
    reference = read_reference(ModelConfig(reference=path))
    assert [f"p_{name}" for name in reference.classes] == header[1:]
    assert reference.scores.tolist() == [[float(cell) for cell in row[1:]] for row in rows]
    assert [reference.classes[label] for label in reference.labels] == [row[0] for row in rows]


@pytest.mark.parametrize(
    ("text", "settings", "classes"),
    [
        ("label,yes,no\nyes,.75,.25\nno,.5,.5", {}, ("yes", "no")),
        ("label,p_b,p_a\na,.25,.75\nb,.5,.5", {"classes": ("a", "b")}, ("a", "b")),
        (",0,1,label\n0,.75,.25,0.0\n1,.5,.5,1.0", {}, ("0", "1")),
        ("p_false,p_true,label\n.75,.25,FALSE\n.5,.5,TRUE", {}, ("false", "true")),
        ("Holdout;;\n\nLABEL;P_A;P_B\na;0,75;0,25\nb ;0,5;0,5\n;;", {}, ("a", "b")),
        ("label,p_a,p_value,p_b\na,.75,.4,.25\nb,.5,.3,.5", {}, ("a", "b")),
        ("label,a,weight,b,tiny,name\na,.75,.4,.25,.001,x\nb,.5,.3,.5,0,y", {}, ("a", "b")),
        ("Label,P Ok,P Not Ok\nok,.75,.25\nnot ok,.5,.5", {}, ("ok", "not ok")),
        ("label,p_a,p_\xe9,note\na,.75,.25,\0\ne\u0301,.5,.5,", {}, ("a", "\xe9")),
        ("label,en,id\nen,.75,.25\nid,.5,.5", {}, ("en", "id")),
        ("score,label\n.25,0\n.5,1", {}, ("0", "1")),
        ("score,label,p_x,p_y\n.25,False,1,1\n.5,True,1,1", {}, ("False", "True")),
        ("score,label\n.25,z\n.5,a", {"positive_class": "a"}, ("z", "a")),
        (
            "x,y,truth\n.75,.25,a\n.5,.5,b",
            {"input": InputConfig(names={"b": "y", "a": "x"}, label="truth")},
            ("a", "b"),
        ),
        ("proba,label\n.25,0\n.5,1", {"input": InputConfig(scores="proba")}, ("0", "1")),
        (
            '{"scores": {"b": 0.75, "a": 0.25}, "label": "b"}\n'
            '{"scores": {"a": 0.5, "b": 0.5}, "label": "a"}',
            {},
            ("b", "a"),
        ),
        ('{"score": 0.25, "label": false}\n{"score": 0.5, "label": true}', {}, ("false", "true")),
        (
            '[{"a": 0.75, "b": 0.25, "label": "a"},\n{"a": 0.5, "b": 0.5, "label": "b"}]',
            {},
            ("a", "b"),
        ),
    ],
)
def test_classes_and_their_order(load, text, settings, classes):
    reference = load(text, **settings)
    assert reference.classes == classes
    assert reference.scores.tolist() == [[0.75, 0.25], [0.5, 0.5]]
    assert (reference.labels.tolist(), reference.segments) == ([0, 1], None)


@pytest.mark.parametrize(
    ("text", "settings", "classes"),
    [
        ("label,a,rare,b\na,.7,.1,.2\nb,.1,.01,.89", {}, ("a", "rare", "b")),
        ("label,p_a,p_rare\na,.9,.1", {}, ("a", "rare")),
        ("label,score\n0,.1", {}, ("0", "1")),
        ("label,score\nok,.1", {"positive_class": "fraud"}, ("ok", "fraud")),
    ],
)
def test_a_class_may_have_no_rows(load, text, settings, classes):
    assert load(text, **settings).classes == classes


def test_columns_give_the_order_of_the_classes_beside_a_score(load):
    assert load("label,prob_1,prob_0,score\n0,.25,.75,.25\n1,.6,.4,.6").classes == ("1", "0")


def test_a_class_that_first_appears_late(load):
    text = "score,label,note\n" + f"0.1,ok,{'x' * 500}\n" * 3000 + "0.9,fraud,\n"
    assert load(text, positive_class="ok").classes == ("fraud", "ok")


def test_a_few_unusable_rows_are_left_out(load):
    reference = load("label,p_a,p_b\n" + "a,.9,.1\nb,.2,.8\n" * 10 + ",.5,.5\nTotal,11,9\n")
    assert len(reference.labels) == len(reference.scores) == 20
    assert sorted(each.detail[:7] for each in reference.skipped) == ["line 22", "line 23"]


def test_logits_in_bodies_do_not_make_the_reference_logits(load):
    logits = InputConfig(logits=True)
    assert load("label,p_a,p_b\na,.75,.25", input=logits).scores.tolist() == [[0.75, 0.25]]
    scores = load("label,p_a,p_b,p_c\na,2,-1,0.5", input=logits).scores
    np.testing.assert_allclose(scores[0], softmax([2, -1, 0.5]))


@pytest.mark.parametrize(
    ("text", "settings", "words"),
    [
        ("", {}, "empty"),
        ("label,p_a,p_b\n", {}, "no row"),
        ("label,p_a,p_b\n", {"classes": ("a", "b")}, "no rows"),
        ("p_a,p_b\n.5,.5", {}, "no column 'label'"),
        ("label,p_a,p_b\n" + "a,.5,.5\n" * 99 + "c,.5,.5", {}, "line 101: the label 'c' is not"),
        ("label,p_a,p_b\n0,.5,.5\n1,.5,.5", {}, "where the scores of the labels"),
        ("label,p_a,p_b\na,90,10\nb,20,80", {}, "line 2: .*percentages.*2 of 2 rows"),
        ("label,p_a,p_b\n" + "a,.5,.5\n,.5,.5\n" * 9, {}, "line 3: the label is empty"),
        ("label,p_a,p_b\na,.5,.5", {"classes": ("a", "c")}, "'p_b' holds the scores"),
        ("label,p_a,p_b\na,.5,.5", {"positive_class": "c"}, "positive_class has 'c'"),
        ("label,p_a,p_b,p_b\na,.5,.5,0", {}, "two columns"),
        ("label,x,y\na,.5,.5\nb,.5,.5", {}, "p_<class>"),
        ("label,score\na,.5\nb,.5", {}, "Set positive_class"),
        ("label,score\na,.5\nb,.5", {"classes": ("a", "b")}, "Set positive_class"),
        ("label,score\na,.5\nb,.5", {"positive_class": "c"}, "positive_class is 'c'"),
        ("label,score\na,.5", {"positive_class": "a"}, "every label is 'a'"),
        ("label,score,version\n0,.5,6\n1,.5,6", {"version": "7"}, "version is '6'"),
        (b"label,p_a,p_caf\xe9\na,.5,.5", {}, "UTF-8"),
    ],
)
def test_refusals_name_the_cause(load, text, settings, words):
    with pytest.raises(ConfigError, match=words):
        load(text, **settings)


def schema_of(*classes, **settings):
    prior = dict.fromkeys(sorted(classes), 1 / len(classes))
    config = ModelConfig(classes=classes, training_prior=prior, calibration="none", **settings)
    return Schema.of(config, None)


def test_the_positive_class():
    assert schema_of("1", "0").positive == "1"
    assert schema_of("False", "True").positive == "True"
    assert schema_of("no", "yes").positive is None
    assert schema_of("0", "1", positive_class="0").positive == "0"
    with pytest.raises(ConfigError, match="positive_class"):
        schema_of("a", "b", input=InputConfig(positive_only=True))


def test_versions_are_read_only_where_they_matter():
    assert "version" not in schema_of("a", "b").fields
    assert "version" in schema_of("a", "b", version="7").fields


@pytest.mark.parametrize(("sampling", "ids"), [(None, ["r", ""]), ("random", ["r"])])
def test_a_bad_id_spoils_its_row_only_where_labels_join_by_it(sampling, ids):
    schema = schema_of("a", "b", labels=LabelsConfig(sampling=sampling))
    batch = read({"scores": [[0.5, 0.5]] * 2, "id": ["r", "x" * 501]}, schema=schema)
    assert batch.ids.tolist() == ids


def test_entities_and_weights_are_no_classes(load):
    reference = load("label,a,b,entity_id,sample_weight\na,.79,.2,.01,.01\nb,.2,.79,.01,.01")
    assert (reference.classes, reference.entities.tolist()) == (("a", "b"), [".01", ".01"])
