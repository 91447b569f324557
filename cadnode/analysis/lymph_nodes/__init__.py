"""The lymph node task."""
