"""Files of scores, and references."""
