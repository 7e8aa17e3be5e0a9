"""Training and scoring the genre models."""
