import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.export.verdict import agreement, percent, verdict
from tests.pages.scenes import RAISED, USUAL, at, report

FIRING = {"tick": 60, "firing": USUAL, "shift_since": at(30)}
SPIKE = {"recent": 0.3, "recent_lower": 0.25, "recent_upper": 0.36, "recent_start": at(24)}
BAND = {"usual": 0.02, "usual_lower": 0.01, "usual_upper": 0.04}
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
            'Shift since 03:05:00 UTC: "fraud" has risen to 6.1% (likely 5.5% to 6.7%), '
            "against a baseline of 2.0%.",
        ),
        (
            report(USUAL, RAISED, **FIRING | {"tick": 9000}),
            'Shift since 2027-01-02 03:05 UTC: "fraud" has fallen to 2.0% (likely 1.8% to 2.2%), '
            "against a baseline of 6.1%.",
        ),
        (
            report(own={"fraud": SPIKE}, **FIRING),
            'Shift since 03:05:00 UTC: "fraud" has risen to 30.0% (likely 25.0% to 36.0%) in the '
            "rows since 03:04:00 UTC, and is at 2.0% (likely 1.8% to 2.2%) over the window, "
            "against a baseline of 2.0%.",
        ),
        (
            report(own={"fraud": SPIKE | {"recent_end": at(42)}}, **FIRING),
            'Shift since 03:05:00 UTC: "fraud" rose to 30.0% (likely 25.0% to 36.0%) in the rows '
            "from 03:04:00 UTC to 03:07:00 UTC, and is at 2.0% (likely 1.8% to 2.2%) over the "
            "window, against a baseline of 2.0%, but that is over: the newest rows are back to "
            "normal.",
        ),
        (
            report(
                RAISED,
                own={"fraud": BAND | {"unusual": True}},
                unusual=True,
                unusual_since=at(50),
                unusual_reason='the segment "eu" accounts for it',
                **FIRING,
            ),
            'Unusual since 03:08:20 UTC: "fraud" has risen to 6.1% (likely 5.5% to 6.7%), where '
            '1.0% to 4.0% is usual; the segment "eu" accounts for it; the shift alert from '
            "03:05:00 UTC is on too.",
        ),
        (
            report(own={"fraud": BAND}, unusual=False),
            'Nothing unusual: "fraud" is at 2.0% (likely 1.8% to 2.2%), '
            "where 1.0% to 4.0% is usual.",
        ),
        (
            report(rejected_share=0.5),
            '50.0% of the rows were rejected, so "fraud" could be anywhere from 0.9% to 51.1%; '
            'among the rest, no shift alert: "fraud" is at 2.0% (likely 1.8% to 2.2%) against a '
            "baseline of 2.0%.",
        ),
        (
            report(
                RAISED, misfit=True, misfit_reason="labels disagree", window_start=None, **FIRING
            ),
            'The estimate is in doubt: labels disagree; shift: "fraud" has risen to '
            "6.1% (likely 5.5% to 6.7%), against a baseline of 2.0%.",
        ),
        (
            report(None, reason="no scores for 20m", **FIRING),
            'No estimate: no scores for 20m; the shift alert on "fraud" from 03:05:00 UTC '
            "is still on.",
        ),
        (
            report(None, misfit=True, misfit_reason="labels disagree", state="too_few_rows"),
            "No estimate: too few rows; the last estimate was in doubt: labels disagree.",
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


def test_a_move_is_not_claimed_where_its_interval_holds_the_baseline():
    made = report(RAISED, own={"fraud": {"lower": 0.01}}, **FIRING)
    assert '"fraud" may have risen to 6.1% (likely 1.0% to 6.7%)' in verdict(made)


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


def test_labels_that_allow_anything_are_not_said_to_agree():
    audit = {"audited": 0.5, "audited_lower": 0.01, "audited_upper": 0.99, "audit_estimate": 0.2}
    assert "miss too many scores" in agreement(report(share=audit, audit_labels=99))
