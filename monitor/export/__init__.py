"""Metrics, text and pages. All read frozen reports."""
