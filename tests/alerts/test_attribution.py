"""Which segments are named for a move of the whole."""

import pytest

from monitor.alerts.attribution import Part, account_for

USUAL = 0.02


def account(**segments):
    """Each is its share of the rows, and its mean score."""
    parts = {name: Part(rows, observed, rows, USUAL) for name, (rows, observed) in segments.items()}
    mean = sum(part.traffic * part.observed for part in parts.values())
    return account_for(Part(1, mean, 1, USUAL), parts)


@pytest.mark.parametrize(
    ("de", "us", "part"),
    [
        ((0.3, 0.06), (0.7, 0.02), "100% of the move, with 30%"),
        ((0.3, 0.06), (0.7, 0.028), "68% of the move, with 30%"),
        ((0.3, 0.005), (0.7, 0.02), "100% of the move, with 30%"),
        ((0.85, 0.06), (0.15, 0.02), "100% of the move, with 85%"),
    ],
    ids=["alone", "beside noise", "a fall", "the largest"],
)
def test_the_segment_that_moved_is_named(de, us, part):
    assert account(de=de, us=us) == (f'the segment "de" accounts for {part} of the rows', ("de",))


def test_two_that_moved_are_both_named():
    said, names = account(a=(0.2, 0.07), b=(0.2, 0.06), c=(0.6, 0.02))
    assert names == ("a", "b")
    assert said == 'the segments "a", "b" account for 100% of the move, with 40% of the rows'


@pytest.mark.parametrize(
    "segments",
    [{"a": (0.5, 0.06), "b": (0.5, 0.04)}, {"a": (1, 0.06)}, {"a": (0.98, 0.06), "b": (0.02, 0)}],
    ids=["both", "the only one", "nearly the only one"],
)
def test_a_move_of_nearly_all_rows_names_none(segments):
    assert account(**segments) == ("no segment stands out", ())
