"""Short forms of the trials in tests/trials/recovery.py, which hold the checks."""

import pytest

from tests.trials import recovery

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", recovery.KINDS)
def test_kills_lose_no_row_and_repeat_none(tmp_path, kind):
    recovery.kill_trial(kind, tmp_path, kills=1 if kind == "kafka" else 2)


@pytest.mark.parametrize("kind", ["redis", "kafka"])
def test_an_outage_is_reported_and_caught_up_on(tmp_path, kind):
    recovery.outage_trial(kind, tmp_path, seconds=0)


def test_replicas_match_a_single_daemon_as_they_die_and_join(tmp_path, apache_kafka):
    recovery.replica_trial(apache_kafka, tmp_path, models=6, rows=300)
