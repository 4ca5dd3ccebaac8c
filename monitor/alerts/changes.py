"""Has the stream just changed? river's ADWIN, on each class's calibrated score."""

import numpy as np

from monitor.arrays import Floats

DELTA = 1e-6  # ADWIN's confidence, shared among the classes. The `alerts` benchmark finds it quiet
WEIGHTS_KEPT = 1000  # a cap: the newest, which show how heavy rows get
# A resource cap: a block has so many rows for each class, so that all rows cost the same.
ROWS_A_CLASS, LONGEST_BLOCK = 4, 256


class ChangeDetector:
    """Feeds ADWIN sums over short blocks of rows, on which its bound equals that on the rows."""

    def __init__(self, classes: int) -> None:
        self._watched = 1 if classes == 2 else classes
        self._block = min(ROWS_A_CLASS * classes, LONGEST_BLOCK)
        self._left_over = np.empty((self._watched, 0), np.float32)
        self._weights: Floats = np.empty(0, np.float32)
        self._rng = np.random.default_rng(0)
        self._restart()

    def _restart(self) -> None:
        from river.drift import ADWIN  # here, as it takes long to import

        delta, clock = DELTA / self._watched, max(32 // self._block, 2)
        self._detectors = [ADWIN(delta, clock, min_window_length=2) for _ in range(self._watched)]

    def _heavy(self, weights: Floats) -> float:
        """The weight from which a row is always kept. It must not follow a batch's size."""
        self._weights = np.append(self._weights, weights[-WEIGHTS_KEPT:])[-WEIGHTS_KEPT:]
        place = len(self._weights) - 1 - len(self._weights) // 100  # past the odd huge one
        return float(np.partition(self._weights, place)[place])

    def update(self, scores: Floats, weights: Floats) -> list[int]:
        """Take the next (n, k) rows, and give the indexes of those at which a change showed."""
        # Dropping lighter rows by chance leaves a sample in which all count alike.
        rows = np.flatnonzero(self._rng.random(len(weights)) * self._heavy(weights) < weights)
        columns, carried = scores.T[: self._watched], self._left_over.shape[1]
        columns = np.concatenate(
            [self._left_over, columns if len(rows) == len(weights) else columns[:, rows]], axis=1
        )
        whole = columns.shape[1] // self._block * self._block
        self._left_over = columns[:, whole:].copy()
        if not whole:
            return []
        blocks = columns[:, :whole].reshape(self._watched, -1, self._block)

        found = []
        for block, values in enumerate((blocks @ np.ones(self._block, np.float32)).T.tolist(), 1):
            for detector, value in zip(self._detectors, values, strict=True):
                detector.update(value)
                if detector.drift_detected:
                    # One change moves several classes. Starting all afresh counts it once.
                    self._restart()
                    found.append(int(rows[block * self._block - carried - 1]))
                    break
        return found
