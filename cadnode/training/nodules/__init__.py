"""Training and scoring the lung nodule model."""
