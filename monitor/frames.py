"""`monitor.track`: a data frame in, and a data frame out."""

import logging
import time
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from monitor.config.load import build_config
from monitor.export import periods, text
from monitor.formats.tables.scores import read_scores
from monitor.loading import load_model
from monitor.periods import Period
from monitor.tracking.offline import periods_of

log = logging.getLogger(__name__)


def track(frame: Any, reference: Any, by: str = "1d", **settings: Any) -> Any:
    """The class mix in each day, week or month, with its change from the one before.

    frame: a pandas or Polars frame of scores, with a timestamp column or index.
    reference: a frame or a file of labelled scores on held-out data.
    settings: keys of a model's config, such as `positive_class`, `timezone` or `labels`.

    Gives the same kind of frame, with a row for each period, segment and class.
    """
    if isinstance(frame, str | PathLike):
        raise TypeError("frame is a path. Read it first, or use `prevalence-monitor estimate --by`")
    period, is_file = Period.parse(by), isinstance(reference, str | PathLike)
    model = {**settings, "reference": str(reference) if is_file else "a data frame"}
    config = build_config({"models": {"default": model}}, Path.cwd(), "track").models["default"]
    loaded = load_model("default", config, None if is_file else reference)
    if hasattr(getattr(frame, "index", None), "tz") and "timestamp" not in frame:
        frame = frame.rename_axis("timestamp").reset_index()  # pandas, indexed by time
    found = periods_of(loaded.model, read_scores(frame, loaded.schema), period, time.time())
    text.require_rows(status := found.status, "the frame")
    for line in text.rejections(status):
        log.warning("%s", line)
    columns: dict[str, Any] = periods.columns(found.reports)
    for name in (*periods.CLASS_COLUMNS, "audit_labels"):
        columns[name] = np.array(columns[name], float)
    result = type(frame)(columns)
    return result.fill_nan(None) if hasattr(result, "fill_nan") else result  # Polars has nulls
