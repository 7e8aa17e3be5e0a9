"""Finds the moments, in stored results, at which a text is seen or said."""
