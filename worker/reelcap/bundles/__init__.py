"""Trained models on disk: their format, encoders and vocabulary, and the shipped ones."""
