"""A multi-label model and a judge, through a running daemon's doors."""

import pytest
import yaml

from monitor import Reporter
from tests.formats.test_multi_label import CLASSES, saved, table
from tests.formats.test_verdicts import JUDGED
from tests.support import RunningDaemon, run_command


@pytest.mark.slow
def test_rows_labels_and_a_new_baseline(tmp_path):
    followed = tmp_path / "judge.log"
    common = {"interval": "100ms", "labels": {"sampling": "random"}}
    source = {"type": "file", "path": followed}
    models = {
        "guard": {"reference": saved(table(3000), tmp_path / "guard.csv"), **common},
        "judge": {
            "reference": saved(JUDGED, tmp_path / "judge.csv"),
            "sources": [source],
            **common,
        },
    }
    live = table(2000, 1)
    with RunningDaemon(tmp_path, models) as daemon:
        followed.write_text("fail\n" * 480 + '{"verdict": "pass"}\n' * 520)
        with Reporter(daemon.url, "guard") as reporter:
            reporter.record(live.iloc[:, :3], id=[f"r{row}" for row in range(2000)])
            assert reporter.flush()
            reporter.label("r0", ["toxic"])
            reporter.label(["r1", "r2"], live.iloc[1:3, 3:], judge=True)
            reporter.label("r0", None)
        assert (reporter.sent, reporter.rejected, reporter.dropped) == (2004, 0, 0)
        sheet = b"id;Label_Toxic;label_self-harm;label_spam\nr3;1;;no\nr4;;;\nr5;2;;\n"
        status, answer = daemon.post("guard", sheet, "labels")
        assert (status, answer["joined"], answer["rejected"]) == (200, 1, 1)

        found = daemon.report_when("judge", lambda report: report["rows"] == 1000)
        assert found["classes"]["bad"]["prevalence"] == pytest.approx(0.28 / 0.7, abs=0.01)
        assert (found["classes"]["bad"]["predicted"], found["misfit"]) == (
            pytest.approx(0.48),
            None,
        )
        with Reporter(daemon.url, "judge") as reporter:
            reporter.record(verdict=["fail", "maybe"])
            reporter.record("pass")
        assert (reporter.sent, reporter.rejected) == (2, 1)
        assert daemon.metric("rejected_rows_total", reason="unknown_class") == 1

        daemon.report_when("guard", lambda report: report["rows"] == 2000)
        printed = yaml.safe_load(run_command("baseline", daemon.url, "--model", "guard").stdout)
        baseline = printed["models"]["guard"]["alert"]["baseline"]
        assert [baseline[name] for name in CLASSES] == pytest.approx([0.3, 0.1, 0.5], abs=0.03)
