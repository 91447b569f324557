"""From files to volumes: series choice, geometry checks and decoding."""
