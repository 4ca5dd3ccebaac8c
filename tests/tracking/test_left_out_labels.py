"""Labels whose rows were left out of the sample that waits."""

import pytest

from monitor import limits
from monitor.config.values import DAY, HOUR
from tests.tracking.test_audit import RANDOM, counts, label


@pytest.fixture
def flooded(model, rows, monkeypatch):
    """One row in eight of a flood waits for its label."""
    monkeypatch.setattr(limits, "waiting_rows", lambda _: 3000)
    driver = model(window="1h", labels=RANDOM | {"horizon": "10d"})
    for name, count in (("early", 18_000), ("late", 2000)):
        driver.tick(rows(0.2, count), 6 * DAY, ids=[f"{name}-{row}" for row in range(count)])
    return driver


def test_they_do_not_pass_for_mistaken_ids_once_the_flood_is_over(flooded, rows):
    flooded.tick(seconds=6 * DAY)
    label(flooded, {f"late-{row}": "c0" for row in range(2000)})
    label(flooded, {f"soon-{row}": "c0" for row in range(100)})
    flooded.tick(seconds=60)
    flooded.tick(rows(0.2, 100), ids=[f"soon-{row}" for row in range(100)])
    flooded.tick(seconds=HOUR / 3)
    found = counts(flooded)
    assert (found.waiting, found.unmatched) == (0, 0)
    assert found.joined == pytest.approx(100 + 2000 / 8, abs=50)


@pytest.mark.parametrize(("prefix", "waiting"), [("early", 0), ("mistaken", 1)])
def test_the_receipt_and_the_counts_say_what_became_of_each(flooded, prefix, waiting):
    receipt = label(flooded, {f"{prefix}-{row}": "c0" for row in range(8000)})
    found = counts(flooded)
    assert receipt.joined.sum() == found.joined
    assert receipt.dropped.sum() == 8000 - found.joined - found.waiting > 6000
    assert found.waiting / found.received == waiting  # as PrevalenceFewLabelsJoin reads them
