"""Training and scoring the anatomy model."""
