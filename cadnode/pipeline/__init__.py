"""One study from files to a report, for `serve` and `analyze` alike."""
