"""A running model, as the server, the sources and the schedule share it."""
