"""CSV files for a spreadsheet, and the label queue as one."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo

from monitor.names import as_text_cell
from monitor.status import Queued


def csv_file(header: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    """With a byte order mark, without which Excel misreads names that are not ASCII."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue().encode("utf-8-sig")


def label_sheet(rows: Sequence[Queued], field: str, classes: Sequence[str], zone: tzinfo) -> bytes:
    """Each of a multi-label model's `classes` gets a column. A score would lead a reviewer."""

    def cells(row: Queued) -> list[str]:
        if isinstance(row.label, dict):
            labels = [row.label.get(name, "") for name in classes]
        else:
            labels = [as_text_cell(row.label or "")] * max(len(classes), 1)
        time = datetime.fromtimestamp(row.time, zone).isoformat(timespec="seconds")
        return [as_text_cell(row.id), time, as_text_cell(row.segment), *labels]

    fields = [f"{field}_{name}" for name in classes] or [field]
    return csv_file(["id", "timestamp", "segment", *fields], map(cells, rows))
