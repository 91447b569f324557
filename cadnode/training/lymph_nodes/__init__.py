"""Training and evaluation for the lymph node task."""
