"""The past, as sums by bucket of time. Periods, the usual, labels, charts and alerts read it."""
