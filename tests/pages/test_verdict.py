import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.events import changes
from monitor.export.badges import badges
from monitor.export.text import describe
from monitor.export.verdict import message, percent, trust, verdict
from tests.pages.scenes import RAISED, USUAL, at, report
from tests.support import ROOT

FIRING = {"tick": 60, "firing": USUAL, "shift_since": at(30)}
SPIKE = {"recent": 0.3, "recent_lower": 0.25, "recent_upper": 0.36, "recent_start": at(24)}
BAND = {"usual": 0.02, "usual_lower": 0.01, "usual_upper": 0.04}
UNUSUAL = {"unusual": True, "unusual_since": at(50), "own": {"fraud": BAND | {"unusual": True}}}
AUDIT = {"audited": 0.02, "audited_lower": 0.01, "audited_upper": 0.03, "audit_estimate": 0.02}
DIFFER = {"audit_labels": 412, "labels_differ": True, "share": AUDIT | {"audit_estimate": 0.1}}
LETTERS = dict.fromkeys(string.ascii_uppercase, 1 / 26)
OUTSIDE = "labels back this figure, so the truth may lie outside the interval."


@pytest.mark.parametrize(
    ("made", "sentence"),
    [
        (report(), "fraud is 2.0% (1.8% to 2.2%), against a baseline of 2.0%."),
        (
            report(own={"fraud": BAND}, unusual=False),
            "fraud is 2.0% (1.8% to 2.2%), usually 2.0%.",
        ),
        (
            report(RAISED, unusual_segments=("eu",), **UNUSUAL, **FIRING),
            "fraud is 6.1% (5.5% to 6.7%), usually 2.0%, since 03:05 UTC, mostly in eu.",
        ),
        (
            report(USUAL, RAISED, **FIRING | {"tick": 9000}),
            "fraud is 2.0% (1.8% to 2.2%), against a baseline of 6.1%, since 2027-01-02 03:05 UTC.",
        ),
        (
            report(own={"fraud": SPIKE}, **FIRING),
            "fraud is 30.0% (25.0% to 36.0%), against a baseline of 2.0%, since 03:04 UTC.",
        ),
        (
            report(None, own={"fraud": SPIKE | {"recent_end": at(42)}}, **FIRING),
            "fraud was 30.0% (25.0% to 36.0%), against a baseline of 2.0%, "
            "from 03:04 to 03:07 UTC.",
        ),
        (report(None, reason="no scores for 20m"), "No estimate: no scores for 20m."),
        (
            report(RAISED, shift=None, share={"baseline": None}, weighted_by="views"),
            "fraud is 6.1% of views (5.5% to 6.7%), against 2.0% in training.",
        ),
        (
            report(*[{"0": 0.7, "1": 0.3}] * 2),
            "class 1 is 30.0% (27.0% to 33.0%), against a baseline of 30.0%.",
        ),
    ],
)
def test_one_class_one_figure_what_is_normal_and_one_start(made, sentence):
    assert verdict(made) == sentence
    assert len(sentence.split()) <= 20


@pytest.mark.parametrize(
    ("fields", "badge", "line"),
    [
        ({"basis": "label_shift"}, "ok", "No labels back this figure, but nothing speaks against"),
        ({"basis": "scores"}, "in_doubt", f"More than the mix seems to have changed. No {OUTSIDE}"),
        ({"basis": "labels", "audit_labels": 12}, "in_doubt", f"Few {OUTSIDE}"),
        ({"basis": "labels", "audit_labels": 412, "share": AUDIT}, "ok", "412 labels back this"),
        (
            {"basis": "scores", "audit_labels": 99, "share": AUDIT | {"audited_upper": 0.99}},
            "in_doubt",
            f"Few {OUTSIDE}",
        ),
        (
            DIFFER,
            "in_doubt",
            "The labels disagree with the model, and say 2.0% (1.0% to 3.0%). Trust the labels.",
        ),
        (DIFFER | {"labels_differ": False}, "ok", "412 labels back this figure."),
        ({"basis": "label_shift", "misfit": None}, "ok", "and only labels can show drift."),
        ({"misfit": True}, "misfit", OUTSIDE),
        ({"misfit": True, "audit_labels": 412, "share": AUDIT}, "misfit", "may lie outside"),
        ({"em_converged": False}, "in_doubt", "did not settle"),
        ({"share": {"lower": 0, "upper": 1}}, "in_doubt", "only a guess"),
        ({"rejected_share": 0.5}, "rejecting", "so it could be anywhere from 0.9% to 51.1%."),
    ],
)
def test_green_means_that_we_know(fields, badge, line):
    made = report(**fields)
    assert badges(made) == [badge]
    assert line in trust(made)


def test_a_figure_far_outside_the_usual_is_not_green():
    made = report(RAISED, own={"fraud": BAND}, unusual=False)
    assert badges(made) == ["watching"]
    assert message(made)[-1] == "It is outside the usual, but not yet enough to alert."
    assert badges(report(RAISED, own={"fraud": BAND | {"lower": 0.01}}, unusual=False)) == ["ok"]


@pytest.mark.parametrize(
    ("fields", "advice", "entry"),
    [
        (UNUSUAL | FIRING, "Look for a deploy", "Unusual"),
        (FIRING, "Find the cause", "Shift"),
        ({"misfit": True, "misfit_reason": "5% are stuck"}, "5% are stuck. Look for a", "Misfit"),
        (UNUSUAL | FIRING | {"misfit": True}, "Look for a new model version", "Misfit"),
    ],
)
def test_an_alert_says_what_to_do_and_where_to_read_on(fields, advice, entry):
    _, _, todo = message(report(RAISED, **fields))
    assert todo.startswith(advice)
    assert todo.endswith(f"docs/runbook.md#prevalence{entry.lower()}")
    assert f"## Prevalence{entry}\n" in (ROOT / "docs/runbook.md").read_text()


def test_a_terminal_shows_one_share_for_a_class():
    text = "\n".join(describe(report(own={"fraud": SPIKE}, expected_accuracy=0.9, **FIRING)))
    assert re.findall(r"[\d.]+%", text) == ["30.0%", "25.0%", "36.0%", "2.0%"]


@pytest.mark.parametrize(("recent", "way"), [(0.3, "up"), (0.001, "down")])
def test_a_shift_before_the_first_estimate_has_its_true_direction(recent, way):
    own = {"fraud": SPIKE | {"recent": recent}, "ok": {"recent": 1 - recent}}
    made = report(None, state="too_few_rows", own=own, **FIRING)
    assert [event.title for event in changes((), [made])] == [f"shift alert fired (fraud {way})"]
    assert trust(made) == "There is no newer estimate: too few rows."


@pytest.mark.parametrize("moved", [{"Q": 0.4}, {"B": 0.25, "Q": 0.3}])
def test_only_the_class_that_moved_most_is_named(moved):
    rest = (1 - sum(moved.values())) / (26 - len(moved))
    made = report(dict.fromkeys(LETTERS, rest) | moved, LETTERS, firing=LETTERS)
    assert re.findall(r"\b[A-Z]\b", " ".join(message(made))) == ["Q"]


@pytest.mark.parametrize(("first", "named"), [(0.02, "a"), (0.499, "b"), (0.98, "b")])
def test_of_two_classes_the_rare_or_the_second_is_named(first, named):
    mix = {"a": first, "b": 1 - first}
    assert verdict(report(mix, mix)).startswith(f"{named} is")


def test_a_rare_class_that_multiplies_outranks_a_common_one_that_slips():
    baseline, mix = {"a": 0.5, "b": 0.499, "c": 0.001}, {"a": 0.47, "b": 0.51, "c": 0.02}
    assert verdict(report(mix, baseline, firing=mix)).startswith("c is")


@given(st.floats(1e-6, 1 - 2e-6))
def test_a_share_keeps_its_distance_from_both_ends(share):
    text = percent(share)
    assert re.fullmatch(r"\d+\.\d+%", text)
    assert abs(float(text[:-1]) / 100 - share) <= 0.051 * min(share, 1 - share)


def test_only_the_ends_read_as_none_or_all():
    shares = (0, 1e-12, 1 - 1e-12, 1)
    assert list(map(percent, shares)) == ["0%", "<0.0001%", ">99.9999%", "100%"]


def test_labels_are_not_to_be_trusted_for_rows_that_they_never_reach():
    own = {"fraud": {"threshold": 0.9, "reference_precision": 0.8}}
    for differ in (True, False):
        fields = DIFFER | {"labels_differ": differ, "labels_to_halve": 300}
        text = " ".join(describe(report(unreached_share=0.018, own=own, **fields)))
        assert "1.8% of the rows get no labels. If you block those, let a small random part" in text
        assert not re.search("Trust|halve|keeps", text)


def test_labels_that_differ_in_another_class_name_it():
    own = {"Q": {"audit_estimate": 0.1}}
    made = report(LETTERS, LETTERS, **DIFFER | {"share": AUDIT, "own": own})
    assert "and say Q is 2.0% (1.0% to 3.0%)." in trust(made)


def test_what_would_help_is_said_but_wakes_nobody():
    made = report(labels_to_halve=1200, judge_agreement=0.88, judge_reason="its bias has changed")
    assert describe(made)[2:] == [
        "About 1,200 labels a day would halve this interval.",
        "The judge agrees with 88.0% of the true labels.",
        "Its bias has changed.",
    ]
    assert len(message(made)) == 2


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (
            (0.03, 0.01, 0.05),
            "By all labels so far, v2 is more accurate than v1: +3.0 points (+1.0 to +5.0).",
        ),
        ((-0.03, -0.05, -0.01), "By all labels so far, v2 is less accurate than v1: -3.0 points"),
        ((0.01, -0.01, 0.03), "Labels cannot tell yet whether v2 is more accurate than v1: +1.0"),
        ((None, None, None), "Labels cannot tell yet whether v2 is more accurate than v1."),
    ],
)
def test_versions_are_ranked_only_where_the_labels_can_tell(change, finding):
    fields = ("accuracy_change", "accuracy_change_lower", "accuracy_change_upper")
    second = report(RAISED, misfit=True, **dict(zip(fields, change, strict=True)))
    made = report(versions={"v1": report(accuracy=0.9), "v2": second})
    *_, one, two, misfit, better = describe(made)
    assert (one.split()[2], one.split()[-1], two.split()[2]) == ("2.0%", "90.0%", "6.1%")
    assert misfit == "Version v2 misfits."
    assert better.startswith(finding)
