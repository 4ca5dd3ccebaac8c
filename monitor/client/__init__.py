"""Send a model's scores to the daemon, without ever getting in the model's way."""

from monitor.client.reporter import Reporter

__all__ = ["Reporter"]
