"""What is where in a volume, found once for all tasks."""
