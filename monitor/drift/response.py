"""How the mean calibrated score answers to the class mix, and the way back."""

import numpy as np

from monitor.arrays import Floats
from monitor.drift.odds import inside
from monitor.quantify.correction import ClassProfiles, Correction
from monitor.quantify.em import adjust
from monitor.quantify.hedge import Shares

SMALLEST_GAIN = 1e-6  # of a class that the scores say nothing of


class OneAgainstRest(Correction):
    """Each class's vote from its own posterior alone, with the others in the proportions of `mix`.

    The full vote for a class holds whatever the others do, and in a weak model that costs much
    noise. This one shows a move of that class soonest, but also moves with a class that is like it.
    """

    def __init__(self, profiles: ClassProfiles, anchor: Floats, mix: Floats) -> None:
        super().__init__(profiles, anchor)
        self.unmixing = self.inverse  # the full votes' matrix
        expected = self.confusion @ mix
        # A class's mean posterior is `floor + gain * share`.
        self.gain = np.maximum((self.confusion.diagonal() - expected) / (1 - mix), SMALLEST_GAIN)
        self.floor = expected - self.gain * mix
        self.inverse = (np.eye(len(mix)) - self.floor[:, None]) / self.gain[:, None]
        posteriors = adjust(profiles.scores, profiles.prior, anchor)
        self.votes = ((posteriors - self.floor) / self.gain).astype(np.float32)


class Response:
    """For scores as they are calibrated. Arrays are by class."""

    def __init__(self, profiles: ClassProfiles) -> None:
        self.profiles, prior = profiles, profiles.prior
        alone = OneAgainstRest(profiles, prior, prior)
        self._correction = Correction(profiles, prior).for_keeping()
        self.floor, self.gain = alone.floor, alone.gain
        self._spread, own = self._correction.spread(prior), alone.spread(prior)
        # How many times noisier a vote is than a score.
        self.amplification = np.sqrt(self._spread.per_row(prior) / own.per_row(prior)) / self.gain
        self._reference_error = np.sqrt(own.from_reference(prior, 0))

    def votes(self, means: Floats) -> Floats:
        """From mean scores. They are unbiased under label shift, and may pass 0 or 1."""
        return means @ self._correction.inverse.T

    def mix(self, mean_score: Floats) -> Floats:
        """The mix that explains a mean score under label shift."""
        return self._correction.solve(mean_score)

    def shares(self, mean_vote: Floats, rows: float) -> Shares:
        """The estimate under label shift, for rows with this mean vote."""
        mix = self.mix(self._correction.confusion @ mean_vote)
        return Shares(mix, *self._spread.interval(mix, rows))

    def reference_error(self) -> Floats:
        """The standard error that the reference gives to the log-odds of a mean score."""
        prior = inside(self._correction.anchor)
        error: Floats = self.gain * self._reference_error / (prior * (1 - prior))
        return error
