"""The live page in a browser, on made-up reports."""

import string
from datetime import UTC, datetime
from urllib.parse import urlencode

from playwright.sync_api import expect

from monitor.status import LabelCounts, RecentRejection, SourceStatus
from tests.pages.scenes import MARKUP, RAISED, USUAL, at, plotted, report, serving
from tests.support import free_port

LETTERS = dict.fromkeys(string.ascii_uppercase, 1 / 26)
MOSTLY_Q = dict.fromkeys(LETTERS, 0.02) | {"Q": 0.5}


def test_a_lone_model_shows_its_figures_at_once(page, scene, url):
    scene.tick(report())
    scene.tick(report(None, tick=1))
    scene.tick(report(RAISED, tick=2, firing=USUAL))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    expect(page.locator(".verdict")).to_contain_text('"fraud" has risen to 6.1%')
    expect(page.locator("#classes tbody tr").first).to_have_text(
        "fraud Shift 6.1% 5.5% to 6.7% 2.0% 4.5%"
    )
    times, upper, lower, predicted, baseline, estimate = plotted(page, "#history")
    assert times == [at(tick).timestamp() for tick in range(3)]
    assert estimate == [0.02, None, 0.061]
    assert (lower[2], upper[2], predicted[2], baseline[2]) == (0.0549, 0.0671, 0.0446, 0.02)
    path = plotted(page, "#convergence")[1]
    assert (path[0], path[-1]) == (0.02, 0.061)
    page.locator("#history .u-over").hover(position={"x": 2, "y": 50})
    expect(page.locator("#history output")).to_have_text("2027-01-02 03:00:00: 2% (1.8% to 2.2%)")
    expect(page).to_have_title("Shift · payments")
    assert all(request.startswith(url) for request in requests)


def test_models_come_worst_first_and_em_runs_only_for_the_one_in_view(page, scene, url):
    scene.tick(report(model="a-calm"))
    scene.tick(report(None, model="b-empty", state="too_few_rows"))
    scene.tick(report(None, model="c-stale"))
    scene.tick(report(model="d-part"), report(RAISED, model="d-part", segment="eu", firing=USUAL))
    scene.tick(report(RAISED, model="e-shift", firing=USUAL))
    scene.tick(report(model="f-misfit", misfit=True))
    scene.tick(report(None, model="g-error", state="error"))
    page.goto(url)
    expect(page.locator("h2 a")).to_have_text(sorted(scene.models, reverse=True))
    assert scene.asked == []
    page.get_by_role("link", name="d-part").click()
    page.get_by_role("link", name="eu").click()
    expect(page.locator("#convergence")).to_contain_text("of 2.0% to 6.1% in 8 passes")
    assert scene.asked[-1] == ("d-part", "eu")
    assert {model for model, _ in scene.asked} == {"d-part"}


def test_an_update_keeps_the_scroll_the_selection_and_what_is_unfolded(page, scene, url):
    for tick in range(2):
        scene.tick(report(LETTERS, LETTERS, tick=tick))
    page.clock.set_fixed_time(at(0))  # a selection holds its text only for a while
    page.goto(url)
    plotted(page, "#convergence")
    page.get_by_text("16 more classes").click()
    page.locator("#input p").select_text()
    page.evaluate("scrollTo(0, 300)")
    selected = page.evaluate("String(getSelection())")
    assert "5,000 rows accepted" in selected

    scene.tick(report(MOSTLY_Q, LETTERS, tick=2), rows={"http": 6000})
    expect(page.locator("figcaption").first).to_have_text("Share of Q")
    assert plotted(page, "#history")[-1] == [0.03846, 0.03846, 0.5]
    expect(page.locator("#classes details")).to_have_attribute("open", "")
    assert page.evaluate("String(getSelection())") == selected
    assert page.evaluate("scrollY") == 300
    page.clock.set_fixed_time(at(6))
    expect(page.locator("#input")).to_contain_text("6,000 rows accepted")


def test_any_class_can_be_charted_over_a_chosen_span(page, scene, url):
    for tick in range(100):
        scene.tick(report(MOSTLY_Q, LETTERS, tick=tick, firing="Q"))
    page.goto(url)
    page.get_by_role("link", name="5m").click()
    page.get_by_role("link", name="H", exact=True).click()
    expect(page.locator("figcaption")).to_have_text([f"Share of {name}" for name in "HQAB"])
    assert plotted(page, "#history")[-1] == [0.02] * 31


def test_a_lost_daemon_is_announced_until_it_is_back(page, scene, errors):
    scene.tick(report())
    port = free_port()
    with serving(scene, port) as url:
        page.goto(url)
        expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("No answer from the daemon")
    expect(page.locator(".updated")).to_be_hidden()
    scene.tick(report(RAISED, tick=1, firing=USUAL))
    with serving(scene, port):
        expect(page.locator(".verdict")).to_contain_text("6.1%")
        expect(page.get_by_role("alert")).to_be_hidden()
        page.close()
    errors[:] = [error for error in errors if "net::ERR_" not in error]


def test_a_model_that_is_removed_is_said_to_be_gone(page, scene, url):
    scene.tick(report())
    scene.tick(report(model="other"))
    page.goto(f"{url}?model=other")
    del scene.models["other"]
    expect(page.locator("#troubles")).to_have_text('There is no model "other".')
    expect(page.locator("h2 a")).to_have_text(["payments"])
    assert page.request.get(f"{url}?model=other").status == 404


def test_trouble_and_the_audit_show(page, scene, url):
    source = SourceStatus(
        model="payments", kind="redis", target="s", up=False, error="refused", failures=1, lag=1200
    )
    scene.health |= {"sources": (source,), "store_healthy": False, "damaged_stores": 2}
    scene.health["reload_error"] = "unknown key windw"
    audit = {"audited": 0.05, "audited_lower": 0.04, "audited_upper": 0.07, "recall": 0.7}
    stretch = {"audit_labels": 412, "audit_start": at(0), "audit_end": at(6), "accuracy": 0.96}
    scene.tick(
        report(share=audit, expected_accuracy=0.97, **stretch),
        labels=LabelCounts(412, 3, 415, 0, 0),
    )
    page.goto(url)
    expect(page.locator(".trouble")).to_contain_text(
        ["unknown key windw", "not reaching the disk", "2 damaged state files", "is down. refused"]
    )
    expect(page.locator("#input")).to_contain_text("about 1,200 messages behind")
    for text in ("mix: 97.0%", "412 late labels", "accuracy 96.0%", "5.0% 4.0% to 7.0%"):
        expect(page.locator("#accuracy")).to_contain_text(text)


def test_names_that_look_like_markup_stay_text_and_fit_a_phone(page, scene, url):
    mix = {MARKUP: 0.1, "W" * 200: 0.3, "__proto__": 0.6}
    rejection = RecentRejection(datetime.now(UTC), "http", "bad_sum", MARKUP + "\ud800", 3)
    scene.health["reload_error"] = MARKUP
    for tick in range(2):
        made = [
            report(mix, mix, tick=tick, model=MARKUP, segment=segment, firing=[MARKUP])
            for segment in ("", MARKUP)
        ]
        scene.tick(*made, rejected={"bad_sum": 3}, recent_rejections=(rejection,))
    scene.tick(report())
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(url)
    page.get_by_role("link", name=MARKUP).click()
    plotted(page, "#convergence")
    for part in ("troubles", "summary", "history", "classes", "segments", "events", "input"):
        expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.locator("#segments a").click()
    expect(page).to_have_url(f"{url}?{urlencode({'model': MARKUP, 'segment': MARKUP})}")
    expect(page.locator("#summary h2")).to_contain_text(f"{MARKUP}, segment {MARKUP}")


def test_the_policy_admits_only_the_bundled_code(page, scene, url):
    policy = page.request.get(url).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert "unsafe" not in policy
