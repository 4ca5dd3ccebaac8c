"""`monitor.track`: a data frame in, and a data frame out."""

import logging
import time
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from monitor.config.load import build_config
from monitor.export import periods, text
from monitor.formats.tables.scores import read_scores
from monitor.ledger.calendar import Period
from monitor.loading import load_model
from monitor.tracking.offline import heap_of

log = logging.getLogger(__name__)


def track(frame: Any, reference: Any = None, by: str | timedelta = "1d", **settings: Any) -> Any:
    """The class mix in each day, week or month, with its change from the one before.

    frame: a pandas or Polars frame of scores, with a timestamp column or index.
    reference: a frame or a file of labelled scores on held-out data. None with `versions`.
    settings: keys of a model's config, such as `positive_class`, `timezone` or `labels`.

    Gives the same kind of frame, with a row for each period, segment and class.
    """
    if isinstance(frame, str | PathLike):
        raise TypeError("frame is a path. Read it first, or use `prevalence-monitor estimate --by`")
    frame = frame.collect() if hasattr(type(frame), "collect") else frame  # Polars' LazyFrame
    by = by if isinstance(by, str) else f"{by / timedelta(days=1):g}d"
    period, is_file = Period.parse(by), isinstance(reference, str | PathLike)
    named = str(reference) if is_file else None if reference is None else "a data frame"
    model = {**settings, "reference": named}
    config = build_config({"models": {"default": model}}, Path.cwd(), "track").models["default"]
    loaded = load_model("default", config, None if is_file else reference)
    if hasattr(getattr(frame, "index", None), "day_of_year") and "timestamp" not in frame:
        frame = frame.rename_axis("timestamp").reset_index()  # pandas, indexed by time
    batches = read_scores(frame, loaded.schema, timed=True)
    tracker = heap_of(loaded.model, batches, time.time(), by_period=True)
    text.require_rows(status := tracker.status(()), "the frame")
    for line in text.rejections(status):
        log.warning("%s", line)
    columns: dict[str, Any] = periods.columns(tracker.periods(period))
    for name in (*periods.CLASS_COLUMNS, "audit_labels", "rejected_share"):
        columns[name] = np.array(columns[name], float)
    result = type(frame)(columns)
    return result.fill_nan(None) if hasattr(result, "fill_nan") else result  # Polars has nulls
