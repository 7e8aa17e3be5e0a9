"""Genres from what is said in a video."""
