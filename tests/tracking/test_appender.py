import msgspec
import numpy as np

from monitor.rows import Rows
from monitor.tracking.appender import Appender


def test_every_table_stays_as_a_plain_join_would_make_it(rng):
    appender, tables = Appender(), [(Rows.empty(2), Rows.empty(2))]
    for step in range(300):
        count = rng.integers(4)
        times = np.sort(step + rng.random(count) - 5 * (rng.random() < 0.1))
        keys = {"keys": rng.integers(9, size=count).astype(np.uint64)} if step > 20 else {}
        new = Rows.of(times, rng.random((count, 2)).astype("f4"), **keys)
        # Mostly the latest table, and sometimes an earlier one, or one whose oldest row has gone.
        own, plain = tables[-1 if rng.random() < 0.8 else rng.integers(len(tables))]
        if rng.random() < 0.1:
            own, plain = own[1:], plain[1:]
        for _ in range(rng.integers(1, 3)):  # the same again, as after going back
            tables.append((appender.join(own, new), Rows.join([plain, new])))
    for pair in tables:
        for own, plain in zip(*map(msgspec.structs.astuple, pair), strict=True):
            assert np.array_equal(own, plain)
