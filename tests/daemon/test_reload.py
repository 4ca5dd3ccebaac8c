"""Changes to the config and to references while the daemon runs, and `baseline`."""

import signal
import threading
import time
from contextlib import suppress
from http.client import HTTPException

import pytest
import yaml

from tests.daemon.daemons import (
    CLASSES,
    PLAIN,
    batch,
    fraud,
    labelled,
    likeliest_share,
    next_report,
    referenced,
    refusal,
    reloaded,
    send,
)
from tests.support import RunningDaemon, eventually, free_port, run_command, write_table

pytestmark = pytest.mark.slow


def hang_up(daemon, **models):
    """Quicker than waiting for the daemon to notice the file."""
    daemon.settings["models"] |= models
    daemon.write_config()
    reloaded(daemon, lambda: daemon.process.send_signal(signal.SIGHUP))


def test_a_bad_change_leaves_the_old_settings_until_it_is_mended(tmp_path):
    with RunningDaemon(tmp_path, {"m": PLAIN}) as daemon:
        since = send(daemon, "m", batch(0.6, 1000))["shift_since"]
        reloaded(daemon, lambda: daemon.process.send_signal(signal.SIGHUP))
        good = daemon.settings
        for change, message in (
            ({"models": {"m": PLAIN | {"widnow": 500}}}, "Did you mean 'window'"),
            ({"listen": f"127.0.0.1:{free_port()}"}, "listen cannot change"),
            ({"models": {"m": PLAIN | {"window": 500}, "n": {"reference": "n.csv"}}}, "n.csv"),
        ):
            daemon.settings = good | change
            daemon.write_config()
            eventually(lambda message=message: message in daemon.log.read_text())
            assert daemon.metric("last_reload_successful") == 0
            assert next_report(daemon, "m")["rows"] == 1000
        reloaded(daemon, lambda: referenced(tmp_path, "n.csv"))
        assert daemon.metric("last_reload_successful") == 1
        assert (daemon.report("m")["rows"], daemon.report("m")["shift_since"]) == (500, since)
        assert daemon.report("n")["state"] == "too_few_rows"
    assert "Traceback" not in daemon.log.read_text()


def test_each_versions_reference_is_watched(tmp_path):
    versions = {name: referenced(tmp_path, f"{name}.csv")["reference"] for name in ("v1", "v2")}
    with RunningDaemon(tmp_path, {"m": {"versions": versions}}) as daemon:
        reloaded(daemon, lambda: referenced(tmp_path, "v2.csv", seed=5))
        assert daemon.metric("last_reload_successful") == 1


def test_a_config_map_is_followed_through_its_symlinks(tmp_path):
    daemon = RunningDaemon(tmp_path, {})

    def publish(name, window):
        (tmp_path / name).mkdir()
        model = referenced(tmp_path / name, window=window) | {"reference": "reference.csv"}
        settings = daemon.settings | {"models": {"m": model}}
        (tmp_path / name / "config.yaml").write_text(yaml.safe_dump(settings))
        (tmp_path / "..new").symlink_to(name)
        (tmp_path / "..new").replace(tmp_path / "..data")

    publish("..first", 1000)
    daemon.config.unlink()
    for name in ("config.yaml", "reference.csv"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    with daemon:
        send(daemon, "m", batch(0.2, 1000))
        reloaded(daemon, lambda: publish("..second", 400))
        assert daemon.report("m")["rows"] == 400


def test_rows_stay_only_while_they_keep_their_meaning(tmp_path):
    def models(version, seed):
        return {
            "bare": referenced(tmp_path, "a.csv", seed),
            "pinned": referenced(tmp_path, "a.csv", seed, version="7"),
            "bumped": referenced(tmp_path, "b.csv", version=version),
            "resaved": referenced(tmp_path, "c.csv"),
        }

    def rows():
        return {name: daemon.report(name)["rows"] for name in daemon.settings["models"]}

    with RunningDaemon(tmp_path, models("7", seed=0)) as daemon:
        before = {name: send(daemon, name, batch(0.6, 1000)) for name in rows()}
        assert daemon.post("pinned", batch(0.2, 5, version="6"))[1]["rejected"] == 5
        changed = models("8", seed=5)
        scores, labels = labelled(0.2, 3000, seed=0)
        write_table(tmp_path / "c.csv", CLASSES[::-1], scores[::-1, ::-1], 1 - labels[::-1])
        hang_up(daemon, **changed)
        expected = {"bare": 0, "pinned": 1000, "bumped": 0, "resaved": 1000}
        eventually(lambda: rows() == expected)
        for _ in ("reloaded", "restarted"):
            assert rows() == expected
            assert [daemon.report(name)["shift"] for name in expected] == [True] * 4
            assert daemon.metric("rows_total") == 4000
            assert fraud(daemon.report("pinned"))["emq"] != fraud(before["pinned"])["emq"]
            emq = pytest.approx(fraud(before["resaved"])["emq"], abs=1e-3)
            assert fraud(daemon.report("resaved"))["emq"] == emq
            if _ == "reloaded":
                daemon.kill()
                daemon.start()


@pytest.mark.parametrize("held_open", [True, False])
def test_a_slow_copy_of_the_same_reference_changes_nothing(tmp_path, held_open):
    scores, labels = labelled(0.2, 3000)
    order = labels.argsort()  # so that half of the file has no fraud, and any fraud would alert
    reference = write_table(tmp_path / "r.csv", CLASSES, scores[order], labels[order])
    model = {"reference": "r.csv", "interval": "100ms", "labels": {"sampling": "random"}}
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        daemon.post("m", batch(0.2, 2000, seed=2, id="a"))
        truths = enumerate(labelled(0.2, 2000, seed=2)[1][:1000])
        daemon.post("m", {"labels": {f"a/{row}": CLASSES[k] for row, k in truths}}, "labels")
        before = daemon.report_when("m", lambda report: report["audit_labels"] == 1000)

        def unchanged():
            report = next_report(daemon, "m")
            assert fraud(report) == pytest.approx(fraud(before), abs=1e-4)
            assert (report["rows"], report["audit_labels"], report["shift"]) == (2000, 1000, False)

        data = reference.read_bytes()
        cut = int(0.85 * len(data))
        with reference.open("wb") as copy:
            copy.write(data[:cut])
            copy.flush() if held_open else copy.close()
            time.sleep(2.5)
            unchanged()
            with reference.open("ab") as rest:
                rest.write(data[cut:])
        eventually(lambda: "reloaded" in daemon.log.read_text())
        unchanged()

        with reference.open("a") as grown:
            grown.write("fraud,0.25,0.75\n" * 3)
        report = daemon.report_when("m", lambda r: fraud(r)["baseline"] > fraud(before)["baseline"])
        assert (report["rows"], report["audit_labels"]) == (2000, 1000)
    assert "Shift: " not in daemon.log.read_text()


def test_a_reference_that_is_still_open_for_writing_is_not_loaded(tmp_path):
    with RunningDaemon(tmp_path, {"m": referenced(tmp_path)}) as daemon:
        data = write_table(tmp_path / "other.csv", CLASSES, *labelled(0.5, 3000, 7)).read_bytes()
        with (tmp_path / "reference.csv").open("wb") as copy:
            copy.write(data[: len(data) // 2])
            copy.flush()
            time.sleep(2.5)
            assert "reloaded" not in daemon.log.read_text()
            copy.write(data[len(data) // 2 :])
        daemon.report_when("m", lambda report: fraud(report)["baseline"] > 0.4)


def test_a_kill_just_after_a_reload_loses_no_acknowledged_row(tmp_path):
    accepted = []

    def load():
        with suppress(OSError, HTTPException):
            while True:
                accepted.append(daemon.post("m", {"scores": {"ok": 1, "fraud": 0}})[1]["accepted"])

    with RunningDaemon(tmp_path, {"m": PLAIN | {"version": "1"}}) as daemon:
        accepted.append(daemon.post("m", {"score": [0.1] * 400_000})[1]["accepted"])
        for kills, change in enumerate([{"classes": CLASSES[::-1]}, {"version": "2"}, {}], 1):
            (sender := threading.Thread(target=load)).start()
            daemon.settings["models"]["m"] = PLAIN | {"version": "1"} | change
            daemon.write_config()
            daemon.process.send_signal(signal.SIGHUP)
            eventually(lambda kills=kills: daemon.log.read_text().count("reloaded") >= kills)
            daemon.kill()
            sender.join()
            # A row may be stored, and its answer not get out.
            assert 0 <= daemon.start().metric("rows_total") - sum(accepted) <= kills
        assert daemon.report("m")["rows"] > 400_000


def test_a_new_class_order_swaps_nothing(tmp_path):
    bodies = [batch(0.6, 500, seed) for seed in (1, 2)]
    with RunningDaemon(tmp_path, {"m": PLAIN}) as daemon:
        send(daemon, "m", bodies[0])
        hang_up(daemon, m=PLAIN | {"classes": CLASSES[::-1]})
        send(daemon, "m", {"scores": [row[::-1] for row in bodies[1]["scores"]]})
        daemon.kill()
        daemon.settings["models"]["m"] = PLAIN
        daemon.write_config()
        report = daemon.start().report("m")
    assert report["rows"] == 1000
    assert fraud(report)["emq"] == pytest.approx(likeliest_share(*bodies), abs=1e-4)


def test_a_model_that_was_removed_comes_back_with_its_rows(tmp_path):
    with RunningDaemon(tmp_path, {"m": PLAIN}) as daemon:
        hang_up(daemon, added=PLAIN)
        since = send(daemon, "added", batch(0.6, 700))["shift_since"]
        del daemon.settings["models"]["added"]
        hang_up(daemon)
        assert daemon.post("added", {"score": 0.5})[0] == 404
        assert daemon.metric("rows_total", model="added") is None
        hang_up(daemon, added=PLAIN)
        report = send(daemon, "added", batch(0.6, 100))
        assert (report["rows"], report["shift_since"]) == (800, since)
        daemon.kill()
        assert daemon.start().report("added")["rows"] == 800


def test_reloads_under_load_lose_no_row(tmp_path):
    accepted, stopping = [], threading.Event()

    def load():
        while not stopping.is_set():
            accepted.append(daemon.post("m", {"scores": {"ok": 1, "fraud": 0}})[1]["accepted"])

    with RunningDaemon(tmp_path, {"m": PLAIN | {"min_rows": 1}}) as daemon:
        (sender := threading.Thread(target=load)).start()
        try:
            for order in (-1, 1, -1):
                hang_up(daemon, m=PLAIN | {"classes": CLASSES[::order], "min_rows": 1})
        finally:
            stopping.set()
            sender.join()
        daemon.kill()
        report = daemon.start().report("m")
        assert report["rows"] == daemon.metric("rows_total") == len(accepted) == sum(accepted)
        assert fraud(report)["emq"] < 1e-4


def test_baseline_makes_todays_mix_the_new_normal(tmp_path):
    usual = {"ok": 0.8, "fraud": 0.2}
    alert = {"segment_baselines": {"no": usual, "quiet": usual}}
    models = {"m": referenced(tmp_path, alert=alert, window=4000), "idle": PLAIN}
    with RunningDaemon(tmp_path, models) as daemon:
        assert "no model has an estimate" in refusal(run_command("baseline", daemon.url))
        send(daemon, "m", batch(0.2, 1000, segment="quiet") | {"segment": ["quiet"] + [""] * 999})
        send(daemon, "m", batch(0.5, 2000, seed=2, segment="no"))
        too_soon = run_command("baseline", daemon.url)
        assert (too_soon.returncode, too_soon.stdout, "blends" in too_soon.stderr) == (2, "", True)
        assert send(daemon, "m", batch(0.5, 4000, seed=3, segment="no"))["shift"]
        assert daemon.report("m", "no")["shift"]
        result = run_command("baseline", daemon.url)
        assert result.stderr.startswith("model 'idle': there is no estimate")
        assert "blends" not in result.stderr
        printed = yaml.safe_load(result.stdout)["models"]
        assert list(printed) == ["m"]
        assert list(printed["m"]["alert"]["segment_baselines"]) == ["no"]
        hang_up(daemon, m=models["m"] | printed["m"])
        for segment in ("", "no"):
            report = daemon.report("m", segment)
            assert (report["rows"], report["shift"]) == (4000, False)
            assert fraud(report)["baseline"] == pytest.approx(0.5, abs=0.03)
        assert send(daemon, "m", batch(0.2, 2000, seed=4))["shift"]
        assert "--model" in refusal(run_command("baseline", daemon.url, "--model", "x"))
    assert "Is the daemon running?" in refusal(run_command("baseline", daemon.url))
