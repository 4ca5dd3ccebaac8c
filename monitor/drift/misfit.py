"""The misfit test's earlier home."""

from monitor.quantify.misfit import MisfitTest, predictions

__all__ = ["MisfitTest", "predictions"]
