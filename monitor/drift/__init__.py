"""Shift, misfit and change points: arrays in, verdicts out."""
