"""What the node knows, kept in SQL and in the spool."""
