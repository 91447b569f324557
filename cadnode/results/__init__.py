"""From findings to the objects that people and programs read."""
