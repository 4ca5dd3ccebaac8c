"""What is said of a multi-label model, on made-up reports."""

import csv

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from monitor.daemon.notices import Incidents
from monitor.events import changes
from monitor.export.badges import badges
from monitor.export.metrics import render
from monitor.export.periods import PeriodsPanel, as_csv
from monitor.export.text import describe
from monitor.export.verdict import message
from monitor.ledger.calendar import Period
from tests.pages.scenes import Recording, at, report, weeks

NORMAL = {"spam": 0.6, "threat": 0.02}
BOTH = {"spam": 0.9, "threat": 0.03}
SOUND = {"rows": 5000, "basis": "label_shift", "misfit": False}
LACKING = dict.fromkeys(("prevalence", "lower", "upper", "basis", "misfit")) | {"rows": 7}
BROKEN = {"misfit": True, "basis": "scores"}


def guard(mix=NORMAL, **fields):
    return report(mix, NORMAL, multi_label=True, share=SOUND, **fields)


def test_two_classes_are_not_each_others_mirror(scene, page, url):
    made = guard(BOTH, firing=BOTH, shift_since=at(1), tick=9)
    assert message(made)[0].startswith("spam is 90.0%")
    assert message(made)[0].endswith(" Also moved: threat.")
    assert [line.split()[:2] for line in describe(made)[-2:]] == [
        ["spam", "90.0%"],
        ["threat", "3.0%"],
    ]
    scene.tick(made)
    page.goto(url)
    expect(page.locator("#history figcaption b")).to_have_text(["spam", "threat"])


def test_one_classs_misfit_spoils_only_its_own_figure(scene, page, url):
    fields = BROKEN | {"own": {"spam": BROKEN}, "misfit_reason": "for spam, 5% are stuck"}
    wave = guard(NORMAL | {"threat": 0.1}, firing=["threat"], shift_since=at(0), **fields)
    first, believe, todo = message(wave)
    assert first.startswith("threat is 10.0%")
    assert believe.endswith("speaks against it. Other classes are in doubt: spam.")
    assert todo.endswith("#prevalenceshift")
    first, believe, todo = message(wave, alert="misfit")
    assert (first[:7], believe[:17], todo[-6:]) == ("spam is", "More than the mix", "misfit")

    scene.tick(wave)
    page.goto(url)
    expect(page.locator("#classes .doubtful th")).to_have_text(["spam Misfit"])
    specs = page.locator("#history share-chart").evaluate_all(
        "charts => charts.map(chart => JSON.parse(chart.dataset.spec).misfit.length)"
    )
    assert specs == [0, 1]


def test_one_classs_labels_and_segments_are_not_told_of_another():
    own = {"spam": {"audit_labels": 400, "unreached_share": 0.1, "unusual_segments": ("de",)}}
    own["threat"] = {"usual": 0.02, "unusual": True, "unusual_segments": ("en",)}
    whole = {"audit_labels": 400, "unreached_share": 0.1, "unusual_segments": ("de", "en")}
    first, believe, _, rest, *_ = describe(guard(BOTH, own=own, unusual=True, **whole))
    assert first.endswith("mostly in en.")
    assert believe == "No labels back this figure, but nothing speaks against it."
    assert rest.startswith("For spam, 10.0% of the rows get no labels. If you block")


def test_a_class_without_rows_has_no_figure_and_is_not_green():
    made = guard(own={"threat": LACKING}, reason='for "threat", the window has 7 rows')
    assert badges(made) == ["watching"]
    assert message(made)[0].startswith("spam is 60.0%")
    assert message(made)[-1] == 'For "threat", the window has 7 rows.'
    assert describe(made)[-1].split() == ["threat", "no", "estimate", "2.0%"]


def test_a_new_wave_is_told_and_listed_beside_an_old_one():
    old = guard(BOTH, firing=["spam"], shift_since=at(1), tick=1)
    own = {
        "spam": {"recent_start": at(1), "shift_since": at(1)},
        "threat": {"shift_since": at(900)},
    }
    new = guard(BOTH, firing=BOTH, shift_since=at(900), tick=900, own=own)
    history, incidents, titles = Recording(), Incidents(), []
    for before, after in [((), [old]), ([old], [new])]:
        history.add(after)
        titles += [notice.title for _, notice in incidents.update(changes(before, after))]
    assert [title.split("(")[1] for title in titles] == ["spam up)", "threat up)"]
    history = Recording(history.stored())
    history.add([guard(BOTH, firing=["threat"], shift_since=at(900), tick=901)])
    listed = [(entry.text.split()[0], entry.start, entry.end) for entry in history.events()[0]]
    assert listed == [("threat", at(900), None), ("spam", at(1), at(901))]


def test_a_period_has_each_classs_own_rows_and_doubt():
    changed = [{}, {"threat": LACKING}, {"spam": BROKEN}]
    periods = [
        replace(
            week, classes={n: replace(c, **SOUND | own.get(n, {})) for n, c in week.classes.items()}
        )
        for week, own in zip(weeks(*[NORMAL] * 3, multi_label=True), changed, strict=True)
    ]
    lines = PeriodsPanel(Period(1, "week"), periods).describe()
    assert lines[0].startswith("No week differs clearly")
    shares = [line.split()[1:4] for line in lines if line.startswith("2027")]
    assert shares[2] == ["spam", "5,000", "60.0%*"]
    assert shares[4:] == [["threat", "7", "too"], ["threat", "5,000", "2.0%"]]
    row = list(csv.DictReader(as_csv(periods).decode("utf-8-sig").splitlines()))[3]
    assert (row["class"], row["rows"], row["state"]) == ("threat", "7", "too_few_rows")


@pytest.mark.parametrize("multi_label", [True, False])
def test_only_a_multi_label_models_classes_have_metrics_of_their_own(scene, multi_label):
    scene.tick(replace(guard(own={"spam": BROKEN}), multi_label=multi_label))
    series = 'prevalence_class_misfit_alert{class="spam",model="payments",segment=""} 1.0'
    assert (series in render(scene.status()).decode()) == multi_label
