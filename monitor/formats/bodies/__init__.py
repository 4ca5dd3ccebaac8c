"""Bodies of requests, log lines and messages."""
