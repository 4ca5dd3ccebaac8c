"""Faults that are the user's to mend. Each message gives place, cause and remedy."""


class ConfigError(ValueError):
    """A setting, or a file that one names, cannot be used. Stops a start or a reload."""


class ScoreError(ValueError):
    """Scores or labels cannot be used. The daemon counts these and carries on."""
