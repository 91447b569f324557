"""Comparing a report with an earlier scan."""
