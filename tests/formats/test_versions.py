"""Several versions of one model, each with its reference."""

import numpy as np
import pytest

from monitor import loading
from monitor.config.load import build_config
from monitor.errors import ConfigError
from monitor.formats.bodies.decode import decode
from tests.formats.senders import message
from tests.formats.test_decode import SIX, reasons
from tests.support import draw, write_table

CLASSES = ["a", "b", "c"]
SCORES, LABELS = draw(np.random.default_rng(0), [0.5, 0.3, 0.2], 300)


@pytest.fixture
def load(tmp_path):
    write_table(tmp_path / "1.csv", CLASSES, SCORES, LABELS)
    write_table(tmp_path / "2.csv", ["c", "a", "b"], SCORES[:, [2, 0, 1]], (LABELS + 1) % 3)
    write_table(tmp_path / "other.csv", ["a", "b", "d"], SCORES, LABELS)

    def load(**settings):
        model = {"versions": {"1": "1.csv", "2": "2.csv"}, **settings}
        config = build_config({"models": {"m": model}}, tmp_path, "config").models["m"]
        return loading.load_model("m", config)

    return load


def test_rows_name_their_version(load):
    body = {"scores": [[0.2, 0.3, 0.5]] * 5, "version": [None, "1", 2.0, "3", "2"]}
    batch = decode([message(body)], load().schema)
    assert batch.versions.tolist() == [0, 0, 1, 1]
    assert reasons(batch) == [(0, "wrong_version", 1)]
    assert "version is '3', but the config has '1', '2'" in batch.rejections[0].detail


def test_a_later_reference_takes_the_firsts_order(load, monkeypatch):
    fit, given = loading.fit_model, []
    monkeypatch.setattr(
        loading, "fit_model", lambda *a, later: given.extend(later) or fit(*a, later)
    )
    load()
    assert given[0].classes == ("a", "b", "c")
    assert (given[0].scores.tolist(), given[0].labels.tolist()) == (SCORES.tolist(), [*LABELS])


def test_history_brings_its_labels_and_versions(load, tmp_path):
    fields = {"timestamp": [SIX, SIX], "version": ["2", ""], "judge_label": ["", "b"]}
    write_table(tmp_path / "past.csv", CLASSES, SCORES[:2], [2, 0], **fields)
    (batch,) = load(history="past.csv", labels={"sampling": "random"}).past()
    assert (batch.truths.tolist(), batch.judged.tolist()) == (["c", "a"], ["", "b"])
    assert batch.versions.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"reference": "1.csv"}, "versions stands in place of reference and version"),
        ({"versions": {"1": "1.csv", "2": "other.csv"}}, "other.csv has the classes"),
        ({"versions": {"1": "1.csv", "2": "absent.csv"}}, "absent.csv: No such file"),
        ({"versions": {str(n): "1.csv" for n in range(11)}}, "over 10 entries"),
    ],
)
def test_versions_that_cannot_stand_together(load, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        load(**settings)
