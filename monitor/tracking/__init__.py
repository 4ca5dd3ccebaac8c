"""Windows and the tracker: batches in, reports out, with no I/O and no clock."""
