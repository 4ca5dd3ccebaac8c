import re

import numpy as np
import pytest

from tests.driver import Driver, model_for
from tests.support import draw, write_table


def figures(out, name):
    (line,) = (line for line in out.splitlines() if line.split()[:1] == [name])
    return [float(each.replace(",", "")) for each in re.findall(r"\d[\d.,]*\d", line)]


def test_what_it_promises_is_what_the_tracker_does(cli):
    status, out, _ = cli("check config.yaml")
    assert status == 0
    assert "Calibration: " in out
    assert "12,000 more labels would halve them" in out
    _, baseline, lower, upper, fall, rise, rows = figures(out, "fraud")
    assert fall < lower < baseline < upper < rise

    rng = np.random.default_rng(0)
    model = model_for(*draw(rng, [0.8, 0.2], 4000))

    def fires(share, count):
        return Driver(model).tick(draw(rng, [1 - share, share], count)[0]).shift

    assert [fires(rise / 100 + step, 300_000) for step in (-0.008, 0.008)] == [False, True]
    doubled = 2 * baseline / (100 + baseline)
    assert 0.25 < np.mean([fires(doubled, int(rows)) for _ in range(60)]) < 0.8


def test_a_class_with_few_rows_is_named(cli, tmp_path):
    scores, labels = draw(np.random.default_rng(0), [0.6, 0.4, 0], 500)
    write_table(tmp_path / "ref.csv", ["a", "b", "rare"], scores, labels)
    assert "wide intervals, for: rare (0)" in cli("check config.yaml")[1]


@pytest.mark.parametrize(("temperature", "verdict"), [(1, "rows fit the"), (4, "do not fit")])
def test_a_sample_is_read_and_judged(cli, scores_file, temperature, verdict):
    first = scores_file((0.5, 3000), temperature=temperature).read_text().splitlines()[1]
    out = cli("check config.yaml --sample scores.csv")[1]
    assert f"ok = {float(first.split(',')[0]):.4g}," in out
    assert verdict in out


def test_a_window_that_could_never_fill_is_refused(cli, tmp_path):
    (tmp_path / "config.yaml").write_text("models: {m: {reference: ref.csv, window: 60}}")
    status, _, err = cli("check config.yaml")
    assert (status, "never reaches min_rows" in err) == (2, True)


def test_one_row_is_no_plural(cli, scores_file):
    scores_file((0.5, 1))
    out = cli("check config.yaml --sample scores.csv")[1]
    assert "1 usable row." in out


def test_a_calibration_that_gains_nothing_says_so(cli, tmp_path):
    scores, labels = draw(np.random.default_rng(0), [0.8, 0.2], 4000, prior=[0.8, 0.2])
    write_table(tmp_path / "ref.csv", ["ok", "fraud"], scores, labels)
    out = " ".join(cli("check config.yaml")[1].split())
    assert ("log loss is no better" in out, "gain" in out) == (True, False)
