"""State that an earlier release wrote. It is read as plain MessagePack, without its classes.

`migrate` rewrites the file. What takes a fitted model to read is left for `completed`.
"""

from monitor.store.migration.completion import completed
from monitor.store.migration.file import migrate
from monitor.store.migration.format2 import from_learnt
from monitor.store.migration.records import drawn_charts

__all__ = ["completed", "drawn_charts", "from_learnt", "migrate"]
