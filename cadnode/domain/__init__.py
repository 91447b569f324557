"""Plain frozen data and geometry."""
