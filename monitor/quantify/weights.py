"""How many independent rows some weighted rows are worth."""

import numpy as np

from monitor.arrays import Floats, Integers, Selection, is_constant

# Rows whose weights are within this factor are taken to vary alike.
WEIGHT_BAND = 4.0
# A band's own variance is half trusted once it is expected to hold so many rows of the class.
# Until then it may only have missed them.
TRUST_ROWS = 3.0
FEWEST_ROWS = 0.25  # One row's weight may be nearly all. Its interval is then nearly 0 to 1.


def effective_rows(rows: int, weights: Floats | None) -> float:
    """Kish's effective sample size, which is right where the weights say nothing of the rows."""
    if weights is None:
        return rows
    return float(weights.sum(dtype=float) ** 2 / np.square(weights, dtype=float).sum())


def cautious_rows(rows: int, weights: Floats | None) -> float:
    """For a test far out in the tail, which the heaviest rows decide.

    It counts in units of a weight that gives the sum its true skew.

    >>> cautious_rows(1000, np.r_[50.0, np.ones(950)]) < 30
    True
    """
    if weights is None:
        return rows
    squares = np.square(weights, dtype=float)
    return float(weights.sum(dtype=float) * squares.sum() / (squares @ weights))


def by_entity(terms: Floats, entities: Integers | None) -> Floats:
    """(n, k) terms, with those of one entity summed. A row of the entity 0 stands alone."""
    if entities is None or not (named := entities != 0).any():
        return terms
    codes = np.unique(entities[named], return_inverse=True)[1]
    sums = np.column_stack([np.bincount(codes, column) for column in terms[named].T])
    return np.vstack([terms[~named], sums])


def rows_by_column(values: Floats, weights: Floats | None, entities: Integers | None) -> Floats:
    """How many plain rows would give the weighted mean of each of (n, k) values as precisely.

    Weights often follow the scores or the class, and one entity's rows are alike. Kish's size can
    then be wrong either way, so the variance is taken from the rows themselves.
    """
    shares = np.ones(len(values)) if weights is None else weights.astype(float)
    shares /= shares.sum()
    mean = shares @ values
    apart = values - mean
    squares = np.square(apart)
    plain = shares @ squares + 1e-12

    bands = (np.log(shares / shares.min()) / np.log(WEIGHT_BAND)).astype(np.intp)
    counts, square_shares = np.bincount(bands)[:, None], np.bincount(bands, shares**2)[:, None]
    # A heavy row pulls the mean to itself, so it is measured from the mean of the others.
    leverage = np.square(shares / np.maximum(1 - shares, 1e-9))
    seen = np.column_stack([np.bincount(bands, leverage * column) for column in squares.T])
    trust = counts / (counts + TRUST_ROWS / np.clip(mean * (1 - mean), 1 / len(values), None))
    expected = trust * seen + (1 - trust) * square_shares * plain
    variance = np.maximum(seen, expected).sum(axis=0)
    if entities is not None:
        terms = apart * shares[:, None]
        together = np.square(by_entity(terms, entities)).sum(axis=0) - np.square(terms).sum(axis=0)
        variance += np.maximum(together, 0)
    rows: Floats = np.maximum(plain / (variance + 1e-30), FEWEST_ROWS)
    return rows


def weighted_sample(
    count: int, weights: Floats | None, rows: int
) -> tuple[Selection, Floats | None]:
    """About so many of `count` rows, evenly spread by weight, and what each then stands for."""
    if weights is None or count <= rows or is_constant(weights):
        sample = slice(None, None, count // rows | 1)
        return sample, None if weights is None else weights[sample]
    line = weights.cumsum(dtype=float)
    steps = np.diff(np.floor(line * (rows / line[-1]) + 0.5), prepend=0)
    return np.flatnonzero(steps), steps[steps > 0]
