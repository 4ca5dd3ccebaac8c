"""Who is paged, and when: generated months and real streams, through the daemon's own tracker.

A page is a critical alert that begins, or fires anew.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from river.drift import ADWIN

from benchmarks.printing import print_table
from monitor.batch import Batch
from monitor.store.codec import pack
from tests.driver import Driver, give_history, model_for, replayed
from tests.support import DATA, draw
from tests.trials.alerts import ADWIN_DELTA, detections
from tests.trials.populations import Population

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
MONDAY = 1_800_230_400.0

MONTH_SETS = (
    "cover_rare_lr",
    "mammography_hgb_balanced",
    "imdb_cleanlab",
    "elec2_stream_hgb",
    "occupancy_stream_lr",
    "weather_stream_nb",
)
MONTH_SEEDS = range(100, 130)  # the method was tuned on seeds below 100
BURSTS_A_DAY, BURST_ROWS, ALARMING_BURSTS = 4, 30, 0.08
ORACLE_Z = 4.8  # about one false page a month

TUNING_STREAMS = (
    "flights",
    "flights_cancelled",
    "movielens",
    "bank",
    "nepali_tweets",
    "commits",
    "appliances",
)
# These have no timestamps, but their rows are known to be this many seconds apart.
UNTIMED_STREAMS = {"elec2_stream_hgb": 1800, "weather_stream_nb": DAY}
OTHER_STREAMS = (*UNTIMED_STREAMS, "crisis_tweets", "rodents")
LEARNING_ROWS, CHUNK, WAVE_ROWS, WAVE_ODDS, WAVES = 8000, 1000, 2000, 10, 6


@dataclass(frozen=True)
class Traffic:
    times: np.ndarray
    scores: np.ndarray
    entities: np.ndarray | None = None
    segments: np.ndarray | None = None

    def batch(self, first, end):
        rows = slice(first, end)
        texts = {"entities": self.entities, "segments": self.segments}
        texts = {name: None if cells is None else cells[rows] for name, cells in texts.items()}
        scores = self.scores[rows].astype(np.float32)
        return Batch(scores, self.times[rows], np.zeros(len(scores), int), **texts)


def play(model, traffic, first=0, end=None):
    """The events of the rows from `first` to `end`. Those before are given as `history`."""
    return replayed(model, traffic.batch(0, end), first)[1]


def pages(events):
    """The times at which the whole model pages."""
    return [event.report.time.timestamp() for event in events if event.pages]


def share_paging(events, start, end):
    """Of the time, the part for which the unusual alert is on."""
    times = np.clip([*(event.report.time.timestamp() for event in events), end], start, end)
    return np.diff(times) @ [bool(event.report.unusual) for event in events] / (end - start)


# Generated months.


@cache
def rare_class_second(name):
    population = Population.read(name)
    if population.mix[1] < 0.5:
        return population
    return replace(population, scores=population.scores[:, ::-1], labels=1 - population.labels)


class Month:
    """0.5% to 5% positive, with a daily and a weekly rhythm, and bursts of one customer's rows."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.population = rare_class_second(MONTH_SETS[seed % len(MONTH_SETS)])
        self.share = share = np.exp(rng.uniform(np.log(0.005), np.log(0.05)))
        self.model = model_for(*self.population.draw(rng, 20_000, [1 - share, share]))
        days = np.sort(rng.uniform(0, 30, int(30 * 1.6 * rng.choice([5000, 20_000]))))
        days = days[rng.random(len(days)) * 1.6 < 1 + 0.6 * np.cos(2 * np.pi * (days - 0.6))]
        daily = [np.cos(2 * np.pi * (days - 1 / 8)), 1.5 * (days % 1 < 1 / 4)][rng.integers(2)]
        weekly = [days % 7 >= 5, np.sin(2 * np.pi * days / 7) / 2][rng.integers(2)]
        rhythm = np.exp(rng.uniform(0.3, 0.8) * daily + rng.uniform(0.1, 0.4) * weekly)
        self.times, self.shares = MONDAY + DAY * days, share * rhythm / rhythm.mean()
        self.onset = MONDAY + rng.uniform(8, 22) * DAY

    def scores(self, odds=1, seconds=0):
        """With the odds times `odds` for so long from the onset."""
        odds = np.where((self.times >= self.onset) & (self.times < self.onset + seconds), odds, 1)
        positive = self.rng.random(len(odds)) < self.shares * odds / (1 + self.shares * (odds - 1))
        scores = self.population.draw(self.rng, len(odds), [1, 0])[0]
        scores[positive] = self.population.draw(self.rng, positive.sum(), [0, 1])[0]
        return scores

    def with_bursts(self, scores):
        """Some bursts repeat a score as high as a clear positive's."""
        rng, count = self.rng, self.rng.poisson(30 * BURSTS_A_DAY)
        like = self.population.draw(rng, count, [1 - self.share, self.share])[0]
        alarming = np.flatnonzero(rng.random(count) < ALARMING_BURSTS)
        clear = self.population.draw(rng, 2 * len(alarming), [0, 1])[0]
        like[alarming] = clear[clear[:, 1].argsort()[len(alarming) :]]
        lengths = rng.choice([60, 300, 600], (count, 1))
        at = (
            MONDAY
            + rng.uniform(0, 30 * DAY, (count, 1))
            + lengths * rng.random((count, BURST_ROWS))
        )
        times, scores = (
            np.r_[self.times, at.ravel()],
            np.vstack([scores, like.repeat(BURST_ROWS, 0)]),
        )
        entities = np.r_[np.arange(len(self.times)), -1 - np.arange(count).repeat(BURST_ROWS)]
        order = times.argsort()
        return Traffic(times[order], scores[order], entities[order].astype(str).astype(object))

    def oracle_delay(self, scores, seconds):
        """Of a likelihood-ratio test that is told the true rhythm, and is spared the bursts."""
        calibrate = self.model.quantifier.calibration.apply
        population = calibrate(self.population.scores.astype(np.float32))[:, 1].astype(float)
        by_class = [population[self.population.labels == label] for label in (0, 1)]
        mean, square = (
            (1 - self.shares) * np.mean(by_class[0] ** p) + self.shares * np.mean(by_class[1] ** p)
            for p in (1, 2)
        )
        terms = (calibrate(scores.astype(np.float32))[:, 1], mean, square - mean**2)
        ticks = self.onset + np.arange(300, seconds + 1, 300)[:, None]
        ends, firsts = map(self.times.searchsorted, (ticks, ticks - 600 * 2 ** (np.arange(21) / 2)))
        sums = (np.r_[0, term.cumsum(dtype=float)] for term in terms)
        seen, expected, variance = (each[ends] - each[firsts] + 1e-12 for each in sums)
        deviance = 2 * (seen * np.log(seen / expected) - seen + expected) * expected / variance
        fires = ((deviance > ORACLE_Z**2) & (seen > expected)).any(axis=1)
        return ticks[fires.argmax(), 0] - self.onset if fires.any() else np.inf


def needless_pages(month, traffic):
    """After the first week, scaled to 30 days."""
    return sum(time > MONDAY + WEEK for time in pages(play(month.model, traffic))) * 30 / 23


def delay(month, traffic, seconds):
    """From the onset to the first page within `seconds`. The days before are given as `history`."""
    first, end = traffic.times.searchsorted([month.onset - DAY / 4, month.onset + seconds])
    times = pages(play(month.model, traffic, first, end))
    return next((time - month.onset for time in times if time > month.onset), np.inf)


def month_trials(seed, doubling=True):
    """With entities, without, and for the oracle: needless pages, and the delays of two changes."""
    month, found = Month(seed), np.zeros((3, 3))
    changes = [(1, 0), (4, 6 * HOUR), (2, WEEK)][: 2 + doubling]
    for column, (odds, seconds) in enumerate(changes):
        scores = month.scores(odds, seconds)
        named = month.with_bursts(scores)
        for row, traffic in enumerate([named, replace(named, entities=None)]):
            found[row, column] = (
                delay(month, traffic, seconds) if seconds else needless_pages(month, traffic)
            )
        found[2, column] = month.oracle_delay(scores, seconds) if seconds else np.nan
    return found


def print_months(seeds=MONTH_SEEDS):
    found = np.array([month_trials(seed) for seed in seeds])
    names, rows = ("With entity_id", "Without", "Told the true rhythm"), []
    for name, (needless, *delays) in zip(names, found.transpose(1, 2, 0), strict=True):
        rows.append([name, f"{needless.mean():.2f}".replace("nan", "")])
        for each in delays:
            paged = each[np.isfinite(each)]
            rows[-1] += [len(paged), f"{np.median(paged) / HOUR:.1f}"]
    header = ["", "Needless pages a month", "Attacks paged", "Median hours"]
    title = f"{len(seeds)} generated months"
    print_table(title, [*header, "Doublings paged", "Median hours"], rows)


# Real streams.


class Stream:
    def __init__(self, name):
        folder = DATA / name if name in UNTIMED_STREAMS else DATA.parent / "streams" / name
        reference, pool = (pd.read_csv(folder / f"{part}.csv.gz") for part in ("reference", "pool"))
        columns = [column for column in pool if column.startswith("p_")]

        def labelled(table):
            labels = pd.Index(columns).get_indexer("p_" + table["label"].astype(str))
            return table[columns].to_numpy() / table[columns].to_numpy().sum(1)[:, None], labels

        def texts(column):
            return pool[column].to_numpy(object) if column in pool else None

        if name in UNTIMED_STREAMS:
            times = MONDAY + UNTIMED_STREAMS[name] * np.arange(len(pool), dtype=float)
        else:
            times = (
                pd.to_datetime(pool["timestamp"]) - pd.Timestamp(0, tz="UTC")
            ).dt.total_seconds()
        scores, self.labels = labelled(pool)
        self.name, self.model = name, model_for(*labelled(reference))
        self.traffic = Traffic(np.asarray(times), scores, texts("entity_id"))
        self.segments, self.rarest = texts("segment"), np.bincount(self.labels).argmin()

    def with_waves(self, firsts, rng):
        """From each of these rows on, a wave's rows are drawn again, favouring the rarest class."""
        scores = self.traffic.scores.copy()
        for rows in (slice(first, first + WAVE_ROWS) for first in firsts):
            odds = np.where(self.labels[rows] == self.rarest, WAVE_ODDS, 1)
            scores[rows] = rng.choice(scores[rows], WAVE_ROWS, p=odds / odds.sum())
        return replace(self.traffic, scores=scores)

    def three_sigma(self, scores):
        """Which chunks' EMQ is three standard deviations from the first chunks', and its pages."""
        chunks = scores[: len(scores) // CHUNK * CHUNK].reshape(-1, CHUNK, scores.shape[1])
        quantifier = self.model.quantifier
        scored = (quantifier.scored(each.astype(np.float32)) for each in chunks)
        mixes = np.array([quantifier.emq(each).prevalence for each in scored])
        first = mixes[: LEARNING_ROWS // CHUNK]
        out = (np.abs(mixes - first.mean(axis=0)) > 3 * first.std(axis=0)).any(axis=1)
        out = out[len(first) :]
        return out, LEARNING_ROWS + CHUNK * (1 + np.flatnonzero(np.diff(out * 1, prepend=0) > 0))

    def adwin(self, scores):
        """The rows at which ADWIN, on the rarest class's calibrated score, finds a change."""
        calibrated = self.model.quantifier.calibration.apply(scores.astype(np.float32))
        found = np.array(list(detections(ADWIN(ADWIN_DELTA), calibrated[:, self.rarest])))
        return found[found > LEARNING_ROWS]

    def our_pages(self):
        """How many there are, and the share of the time that they last."""
        events, times = play(self.model, self.traffic), self.traffic.times
        on = share_paging(events, times[LEARNING_ROWS], times[-1])
        return sum(time > times[LEARNING_ROWS] for time in pages(events)), on

    def as_it_is(self):
        """That, and the same of the two peers."""
        out, theirs = self.three_sigma(self.traffic.scores)
        return *self.our_pages(), len(theirs), out.mean(), len(self.adwin(self.traffic.scores))

    def waves(self):
        """For each wave, the stream with it alone, and its first row."""
        rng, last = np.random.default_rng(1), (len(self.labels) - WAVE_ROWS) // CHUNK
        for chunk in np.linspace(LEARNING_ROWS // CHUNK + 1, last, WAVES).round().astype(int):
            yield self.with_waves([CHUNK * chunk], rng), CHUNK * chunk

    def pages_for(self, traffic, first):
        """Whether we page for a wave. The rows well before it are given as `history`."""
        events = play(self.model, traffic, first - 2 * WAVE_ROWS, first + WAVE_ROWS)
        return any(traffic.times.searchsorted(pages(events)) > first)

    def waves_paged(self):
        """By us and the two peers."""
        caught = np.zeros(3, int)
        for traffic, first in self.waves():
            scores = traffic.scores[: first + WAVE_ROWS]
            theirs = (self.three_sigma(scores)[1], self.adwin(scores))
            caught += [self.pages_for(traffic, first), *(any(rows > first) for rows in theirs)]
        return caught


def print_streams(names, which):
    rows = [[*stream.as_it_is(), *stream.waves_paged()] for stream in map(Stream, names)]
    table = np.array(rows)
    table = np.vstack([table, np.where([0, 1, 0, 1, 0, 0, 0, 0], table.mean(0), table.sum(0))])
    cells = [
        [name, *(f"{cell:.1%}" if at in (1, 3) else f"{cell:.0f}" for at, cell in enumerate(row))]
        for name, row in zip([*names, "all"], table, strict=True)
    ]
    header = ["Stream", "Pages", "Time paging", "Three-sigma's pages", "Its time", "ADWIN's alarms"]
    header += [f"Waves paged, of {WAVES}", "By three-sigma", "By ADWIN"]
    print_table(which, header, cells)


# Stable streams, and the size of history.


def stable_alerts(population, seed):
    """How often each alert begins in a month of one mix, with 10,000 rows a day."""
    rng = np.random.default_rng(seed)
    model = model_for(*population.draw(rng, population.reference_rows))
    times = np.sort(rng.uniform(MONDAY, MONDAY + 30 * DAY, 300_000))
    traffic = Traffic(times, population.draw(rng, len(times))[0])
    began = [event.subject for event in play(model, traffic) if event.turn == "began"]
    return np.array([began.count(alert) for alert in ("unusual", "shift", "misfit")])


def print_stable():
    names = sorted(folder.name for folder in DATA.iterdir() if folder.is_dir())
    found = sum(stable_alerts(Population.read(name), seed) for seed, name in enumerate(names))
    title = f"Alerts in {len(names)} stable months"
    print_table(title, ["Unusual", "Shift", "Misfit", "Budget"], [[*found, len(names)]])


def history_bytes(classes=10, segments=20, days=400):
    """As stored, with rows in every bucket of every segment."""
    rng, mix = np.random.default_rng(0), np.full(classes, 1 / classes)
    tracker = Driver(model_for(*draw(rng, mix, 2000))).tracker
    times = (
        MONDAY
        + np.r_[np.arange(0, (days - 3) * DAY, 1800), np.arange((days - 3) * DAY, days * DAY, 300)]
    )
    names = np.tile(np.arange(segments).astype(str).astype(object), len(times))
    traffic = Traffic(times.repeat(segments), draw(rng, mix, len(names))[0], segments=names)
    give_history(tracker, [traffic.batch(0, len(names))], times[-1])
    return sum(len(pack(change)) for change in tracker.snapshot(times[-1]) if change.ledger)


def main():
    print_months()
    print_streams(TUNING_STREAMS, "The streams that the method was tuned on")
    print_streams(OTHER_STREAMS, "Other streams")
    print_stable()
    print(f"\n400 days of 10 classes and 20 segments take {history_bytes() / 1e6:.1f} MB.")
