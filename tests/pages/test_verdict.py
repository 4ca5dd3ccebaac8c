import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.export.verdict import percent, verdict
from tests.pages.scenes import RAISED, USUAL, at, report

FIRING = {"tick": 60, "firing": USUAL, "shift_since": at(30)}
LETTERS = dict.fromkeys(string.ascii_uppercase, 1 / 26)


@pytest.mark.parametrize(
    ("made", "sentence"),
    [
        (
            report(),
            'No shift alert: "fraud" is at 2.0% (likely 1.8% to 2.2%) against a baseline of 2.0%.',
        ),
        (
            report(RAISED, **FIRING),
            'Shift since 03:05:00 UTC: "fraud" has risen to 6.1% (likely 5.5% to 6.7%) '
            "from a baseline of 2.0%.",
        ),
        (
            report(USUAL, RAISED, **FIRING | {"tick": 9000}),
            'Shift since 2027-01-02 03:05 UTC: "fraud" has fallen to 2.0% (likely 1.8% to 2.2%) '
            "from a baseline of 6.1%.",
        ),
        (
            report({"ok": 0.981, "fraud": 0.019}, recent={"ok": 0.7, "fraud": 0.3}, **FIRING),
            'Shift since 03:05:00 UTC: "fraud" has risen to about 30.0% in the newest rows '
            "(1.9% over the whole window) from a baseline of 2.0%.",
        ),
        (
            report(
                RAISED, misfit=True, misfit_reason="labels disagree", window_start=None, **FIRING
            ),
            'Do not trust this estimate: labels disagree; it shows a shift: "fraud" has risen to '
            "6.1% from a baseline of 2.0%.",
        ),
        (
            report(None, reason="no scores for 20m", **FIRING),
            'No estimate: no scores for 20m; the shift alert on "fraud" from 03:05:00 UTC '
            "is still on.",
        ),
        (
            report(None, misfit=True, misfit_reason="labels disagree", state="too_few_rows"),
            "No estimate: too few rows; the last estimate was not to be trusted: labels disagree.",
        ),
        (
            report(RAISED, shift=None, share={"baseline": None, "shift": None}),
            'No baseline, so no shift alert: "fraud" is at 6.1% (likely 5.5% to 6.7%) '
            "against a training prior of 2.0%.",
        ),
    ],
)
def test_wording(made, sentence):
    assert verdict(made) == sentence


def test_a_change_point_is_news_only_while_it_is_in_the_window():
    assert "the scores changed at 03:00:10 UTC" in verdict(report(tick=9, last_change=at(1)))
    assert "changed" not in verdict(report(tick=900, last_change=at(1)))


def test_an_unfinished_fit_is_admitted():
    assert "EM did not converge" in verdict(report(em_converged=False))


@pytest.mark.parametrize(
    ("moved", "names"), [({"Q": 0.4}, ["Q"]), ({"B": 0.25, "Q": 0.3}, ["Q", "B"])]
)
def test_classes_that_are_only_dragged_along_go_unnamed(moved, names):
    rest = (1 - sum(moved.values())) / (26 - len(moved))
    made = report(dict.fromkeys(LETTERS, rest) | moved, LETTERS, firing=LETTERS)
    assert re.findall('"(.)"', verdict(made)) == names


@pytest.mark.parametrize(("first", "named"), [(0.02, "a"), (0.499, "b"), (0.98, "b")])
def test_of_two_classes_the_rare_or_the_second_is_named(first, named):
    mix = {"a": first, "b": 1 - first}
    assert re.findall('"(.)"', verdict(report(mix, mix))) == [named]


def test_a_rare_class_that_multiplies_outranks_a_common_one_that_slips():
    baseline, mix = {"a": 0.5, "b": 0.499, "c": 0.001}, {"a": 0.47, "b": 0.51, "c": 0.02}
    assert re.findall('"(.)"', verdict(report(mix, baseline, firing=mix))) == ["c"]


@given(st.floats(1e-6, 1 - 2e-6))
def test_a_share_keeps_its_distance_from_both_ends(share):
    text = percent(share)
    assert re.fullmatch(r"\d+\.\d+%", text)
    assert abs(float(text[:-1]) / 100 - share) <= 0.051 * min(share, 1 - share)


def test_only_the_ends_read_as_none_or_all():
    shares = (0, 1e-12, 1 - 1e-12, 1)
    assert list(map(percent, shares)) == ["0%", "<0.0001%", ">99.9999%", "100%"]
