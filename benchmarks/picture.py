"""Draws the README's picture: a real stream's true share, what counting says, and what we say."""

import matplotlib.dates
import pandas as pd
from matplotlib.figure import Figure

from tests.support import ROOT
from tests.trials.populations import MORE_STREAMS, Population
from tests.trials.streams import Trial

STREAM, LATE, WINDOW = "flights", 0, 3000
PICTURE = ROOT / "docs/images/flights.png"


def main():
    trial = Trial.real(Population.read(STREAM, MORE_STREAMS), WINDOW)
    times = pd.to_datetime(pd.read_csv(MORE_STREAMS / STREAM / "pool.csv.gz")["timestamp"])
    times = times[WINDOW // 2 :: WINDOW][: len(trial.windows)]
    truth = [100 * trial.shares(labels)[LATE] for _, labels in trial.windows]
    counted = 100 * trial.each(lambda scores: trial.shares(scores.argmax(axis=1)))[:, LATE]
    figure = Figure((10, 3.3), dpi=130, layout="constrained")
    panels = {"From the scores alone": None, "With 2% of rows labelled": trial.chosen(0)}
    for axes, (title, chosen) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        share, lower, upper = 100 * trial.tracked(chosen=chosen)[..., LATE].T
        axes.plot(times, truth, color="black", label="The truth", zorder=3)
        axes.plot(times, counted, "--", color="#d55e00", label="Counting the predictions")
        axes.plot(times, share, color="#0072b2", label="prevalence-monitor")
        axes.fill_between(times, lower, upper, color="#0072b226", lw=0, label="Its 95% interval")
        axes.set_title(title, loc="left")
        axes.xaxis.set_major_formatter(matplotlib.dates.DateFormatter("%b"))
        axes.yaxis.set_major_formatter("{x:.0f}%")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set(ylim=(0, None), ylabel="Flights that are late")
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(PICTURE, metadata={"Software": None})
    print(f"Wrote {PICTURE.relative_to(ROOT)}.")
