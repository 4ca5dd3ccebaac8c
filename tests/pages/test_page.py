"""The live page in a browser, on made-up reports."""

import re
import string
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from monitor.status import LabelCounts, RecentRejection, SourceStatus
from tests.pages.scenes import (
    MARKUP,
    RAISED,
    USUAL,
    at,
    model_status,
    plotted,
    report,
    serving,
    weeks,
)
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
    expect(page.locator(".verdict")).to_contain_text("fraud is 6.1%")
    expect(page.locator("#classes tbody tr").first).to_have_text(
        "fraud Shift 6.1% 5.5% to 6.7% 2.0%"
    )
    times, _, _, upper, lower, baseline, estimate = plotted(page, "#history")
    assert times == [at(tick).timestamp() for tick in range(3)]
    assert estimate == [0.02, None, 0.061]
    assert (lower[2], upper[2], baseline[2]) == (0.0549, 0.0671, 0.02)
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
    page.get_by_role("link", name="eu", exact=True).click()
    expect(page.locator("#convergence")).to_contain_text("from 2.0% to 6.1% in 8 passes")
    assert scene.asked[-1] == ("d-part", "eu")
    assert {model for model, _ in scene.asked} == {"d-part"}


def test_an_update_keeps_the_scroll_the_selection_and_what_is_unfolded(page, scene, url):
    for tick in range(2):
        scene.tick(report(LETTERS, LETTERS, tick=tick))
    page.clock.set_fixed_time(at(0))  # a selection holds its text only for a while
    page.goto(url)
    plotted(page, "#convergence")
    page.locator("#classes").get_by_text("16 more classes").click()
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
    expect(page.get_by_role("link", name="5m")).to_have_attribute("aria-current", "true")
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
    for text in ("mix: 97.0%", "412 labels", "accuracy 96.0%", "5.0% 4.0% to 7.0%"):
        expect(page.locator("#accuracy")).to_contain_text(text)


def test_names_that_look_like_markup_stay_text_and_fit_a_phone(page, scene, url):
    mix = {MARKUP: 0.1, "W" * 200: 0.3, "__proto__": 0.6}
    rejection = RecentRejection(datetime.now(UTC), "http", "bad_sum", MARKUP, 3)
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
    page.get_by_role("link", name=MARKUP, exact=True).click()
    plotted(page, "#convergence")
    for part in ("troubles", "summary", "history", "classes", "segments", "events", "rejected"):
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


def test_a_page_that_is_opened_during_the_start_says_so_and_recovers(page, scene, url, errors):
    scene.ready = False
    assert page.goto(f"{url}?model=payments").status == 503
    expect(page.locator("#troubles")).to_contain_text("The daemon is starting")
    scene.tick(report())
    scene.ready = True
    expect(page.locator(".verdict")).to_contain_text("2.0%")
    errors[:] = [error for error in errors if "503" not in error]


def test_each_class_has_its_own_start_end_and_event(page, scene, url):
    mostly_m = dict.fromkeys(LETTERS, 0.02) | {"M": 0.5}
    for tick, mix, name in ((0, MOSTLY_Q, "Q"), (60, mostly_m, "M")):
        own = {name: {"recent_start": at(tick)}}
        scene.tick(report(mix, LETTERS, tick=tick, firing=name, own=own, shift_since=at(0)))
    page.goto(url)
    expect(page.locator(".verdict")).to_contain_text(re.compile("^M is .* 03:10 UTC"))
    expect(page.locator(".event")).to_contain_text(["03:10 UTC: M peaked", "03:10 UTC: Q peaked"])


def test_a_segments_alert_shows_in_the_list_the_view_and_the_tab(page, scene, url):
    firing = report(RAISED, tick=9, segment="eu", firing=USUAL, shift_since=at(6))
    scene.tick(report(tick=9), firing)
    scene.tick(report(model="other"))
    for query, title in (("", "prevalence-monitor"), ("?model=payments", "payments")):
        page.goto(url + query)
        expect(page).to_have_title(f"Segment alert · {title}")
        expect(page.locator(".summary h2 .badge").first).to_have_text("Segment alert")
        expect(page.locator(".verdict").first).to_contain_text("together: fraud is 2.0%")
        expect(page.locator(".segment-alert")).to_contain_text("Segment eu: fraud is 6.1%")
    page.get_by_role("link", name="Segment eu").click()
    expect(page.locator("#summary h2")).to_contain_text("segment eu")


def test_a_segment_that_moves_comes_first_and_has_a_chart(page, scene, url):
    bare = {"shift": None, "share": {"baseline": None, "shift": None}}
    for tick in range(30):
        calm = [report(tick=tick, segment=f"s{index:02}", **bare) for index in range(60)]
        moving = report(RAISED if tick > 25 else USUAL, tick=tick, segment="z", **bare)
        scene.tick(report(tick=tick), *calm, moving)
    page.goto(url)
    page.locator("#segments a").first.click()
    expect(page.locator("#summary h2")).to_contain_text("segment z")
    assert plotted(page, "#history")[-1] == [0.02] * 26 + [0.061] * 4


def test_a_model_whose_rows_are_all_rejected_is_not_green(page, scene, url):
    rejections = (
        RecentRejection(at(1), "http", "wrong_version", "version is '8'", 50),
        RecentRejection(at(0), "http", "unknown_class", "the label 'x'", 1, labels=True),
    )
    counts = {"rejected": {"wrong_version": 400}, "rejected_in_a_row": 400}
    scene.tick(report(), recent_rejections=rejections, **counts)
    page.goto(url)
    expect(page).to_have_title("Rows rejected · payments")
    expect(page.locator("#summary")).to_contain_text("The last 400 rows were all rejected")
    page.get_by_role("link", name="See why").click()
    expect(page.locator("#rejected")).to_be_in_viewport()
    expect(page.locator("#rejected h3")).to_contain_text(
        ["Rows rejected as wrong_version", "Labels rejected as unknown_class"]
    )


def test_a_link_to_a_class_shows_its_chart_first(page, scene, url):
    pets = {"cat": 0.5, "dog": 0.3, "eel": 0.2}
    for tick in range(2):
        scene.tick(report(pets, pets, tick=tick))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{url}?class=eel")
    expect(page.locator("figcaption")).to_have_text(
        ["Share of eel", "Share of cat", "Share of dog"]
    )
    expect(page.locator(".chosen")).to_be_in_viewport()
    page.goto(f"{url}?class=elk")
    expect(page.locator("#summary")).to_contain_text('This model has no class "elk".')


def test_the_badge_is_neutral_until_labels_back_a_drifting_figure(page, scene, url):
    def colour():
        return page.locator("#summary .badge").evaluate("b => getComputedStyle(b).backgroundColor")

    drifting = {"expected_accuracy": 0.91, "basis": "scores"}
    scene.tick(report(**drifting), labels=LabelCounts(12, 0, 12, 0, 0))
    page.goto(url)
    expect(page.locator(".trust")).to_contain_text("the truth may lie outside the interval")
    expect(page.locator("main")).not_to_contain_text("91.0%")
    expect(page.locator("#accuracy")).to_contain_text("The audit needs 50")
    assert colour() == "rgb(91, 100, 114)"
    audit = {"audited": 0.02, "audited_lower": 0.01, "audited_upper": 0.03}
    scene.tick(report(share=audit, audit_labels=60, **drifting | {"basis": "labels"}))
    expect(page.locator(".trust")).to_have_text("60 labels back this figure.")
    assert colour() == "rgb(24, 122, 67)"


def test_on_a_phone_the_first_screen_has_the_message_and_the_chart(page, scene, url):
    band = {"usual": 0.02, "usual_lower": 0.01, "usual_upper": 0.04, "unusual": True}
    alert = {"firing": USUAL, "shift_since": at(1), "unusual": True, "own": {"fraud": band}}
    more = {"unusual_segments": ("s1", "s2"), "basis": "scores", "expected_accuracy": 0.9}
    for tick in range(40):
        segments = (report(RAISED, tick=tick, segment=f"s{n}", **alert) for n in range(40))
        scene.tick(report(RAISED, tick=tick, **alert, **more), *segments)
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(url)
    for part in (".verdict", ".trust", "#to-runbook", "#history share-chart"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert not re.search("EM|Predicted|accuracy|change point|accepted", page.inner_text("main"))
    expect(page.locator(".event")).to_have_count(2)
    expect(page.locator(".event").first).to_contain_text("Also in s0, s1, s2 and 37 more.")
    page.get_by_role("link", name="Runbook").click()
    expect(page.locator("#prevalenceunusual")).to_be_in_viewport()


def test_a_segment_that_stays_moved_stays_first(page, scene, url):
    bare = {"shift": None, "share": {"baseline": None, "shift": None}}
    odd = {"ok": 0.7, "fraud": 0.3}
    for tick in range(27):
        calm = [report(odd, tick=tick, segment=f"s{index:02}", **bare) for index in range(11)]
        moving = report(RAISED if tick > 2 else USUAL, tick=tick, segment="z", **bare)
        scene.tick(report(tick=tick), *calm, moving)
    page.goto(url)
    expect(page.locator("#segments a").first).to_have_text("z")


def test_the_past_is_drawn_and_a_class_is_picked_while_there_is_no_estimate(page, scene, url):
    scene.tick(report(MOSTLY_Q, LETTERS))
    scene.models["payments"] = model_status(
        report(None, LETTERS, tick=1, state="too_few_rows", rows=0)
    )
    page.goto(url)
    page.get_by_role("link", name="H", exact=True).click()
    expect(page.locator("figcaption").first).to_have_text("Share of H")
    assert plotted(page, "#history")[-1] == [0.02, None]


def test_place_focus_and_choices_stay(page, scene, url):
    pets = {"cat": 0.5, "dog": 0.3, "eel": 0.2}
    for tick in range(100):
        segment = report(pets, pets, tick=tick, segment="eu", misfit=True)
        scene.tick(report(pets, pets, tick=tick), segment)
    scene.periods = [*weeks(pets, pets), *weeks(pets, pets, segment="eu")]
    page.set_viewport_size({"width": 900, "height": 300})
    page.goto(url)
    names = ("5m", "day", "eel", "eu", "month", "dog")
    for link in (page.get_by_role("link", name=name, exact=True) for name in names):
        link.evaluate("link => link.scrollIntoView({block: 'center'})")
        top = link.bounding_box()["y"]
        link.click()
        expect(link).to_have_attribute("aria-current", "true")
        expect(link).to_be_focused()
        assert link.bounding_box()["y"] == pytest.approx(top, abs=2)
    chosen = page.locator("[aria-current=true]")
    expect(chosen).to_have_text(["5m", "dog", "month", "eu"])
    expect(page.locator("#periods h3")).to_have_text("dog in segment eu")
    page.go_back()
    expect(chosen).to_have_text(["5m", "eel", "month", "eu"])
    page.reload()
    expect(chosen).to_have_text(["5m", "eel", "month", "eu"])


def test_a_post_to_a_mistyped_model_has_a_time_and_expires(page, scene, url):
    scene.tick(report())
    then = datetime.now(UTC) - timedelta(minutes=29)
    scene.health |= {"misaddressed": {"paymnets": 1}, "last_misaddressed": {"paymnets": then}}
    page.goto(url)
    expect(page.locator(".trouble")).to_contain_text(re.compile(f"paymnets.*{then:%H:%M}", re.S))
    scene.health["last_misaddressed"] = {"paymnets": then - timedelta(minutes=2)}
    expect(page.locator(".trouble")).to_have_count(0)


def test_the_focus_stays_with_its_class_and_charts_are_read_by_keyboard(page, scene, url):
    for tick in range(2):
        scene.tick(report(LETTERS, LETTERS, tick=tick))
    page.goto(url)
    page.get_by_role("link", name="J", exact=True).focus()
    scene.tick(report(MOSTLY_Q, LETTERS, tick=2, firing="Q", misfit=True))
    expect(page.locator("figcaption").first).to_have_text("Share of Q")
    expect(page.locator(":focus")).to_have_text("J")

    chart = page.get_by_role("group", name="The share of Q over time")
    chart.press("End")
    expect(chart.locator("output")).to_have_text(
        "2027-01-02 03:00:20: 50% (45% to 55%), shift, in doubt (misfit)"
    )
    chart.press("ArrowLeft")
    expect(chart.locator("output")).to_have_text("2027-01-02 03:00:10: 3.85% (3.46% to 4.23%)")


def test_the_noise_of_the_first_estimates_is_no_move(page, scene, url):
    wide = {"lower": 0, "upper": 0.4}
    scene.tick(report(LETTERS | {"B": 0.3, "C": 0.2}, LETTERS, share=wide))
    for tick in range(1, 20):
        scene.tick(report(LETTERS | {"Q": 0.08, "X": 0.05}, LETTERS, tick=tick))
    page.goto(url)
    expect(page.locator("figcaption")).to_contain_text(["Q", "X"])
    expect(page.locator("#classes tbody th").first).to_have_text("Q")


@pytest.mark.slow
def test_a_tab_in_the_background_keeps_its_title_current(page, scene, url):
    scene.tick(report())
    page.add_init_script(
        "Object.defineProperty(document, 'hidden', {value: true}); requestAnimationFrame = () => {}"
    )
    page.goto(url)
    scene.tick(report(RAISED, tick=1, firing=USUAL))
    expect(page).to_have_title("Shift · payments")


@pytest.mark.parametrize("width", [320, 390])
def test_on_a_phone_names_axes_and_links_have_room(page, scene, url, width):
    mix = {"international": 0.5, "entertainment": 0.3, "misinformation": 0.2}
    audit = {"audited": 0.5, "audited_lower": 0.4, "audited_upper": 0.6, "recall": 0.7}
    for tick in range(400):
        scene.tick(report(mix, mix, tick=tick, share=audit, audit_labels=99))
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(url)
    plotted(page, "#history")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    lines = """cell => {
      const range = new Range();
      range.selectNodeContents(cell.querySelector("a") ?? cell);
      return range.getClientRects().length;
    }"""
    headings = page.locator(".classes tbody th, .classes thead th:nth-child(3)").all()
    assert {cell.evaluate(lines) for cell in headings} == {1}
    assert min(link.bounding_box()["height"] for link in page.locator("a").all()) >= 40
    labels = page.locator("share-chart").first.evaluate("chart => chart.plot.axes[0]._values")
    assert len(labels) >= 3
