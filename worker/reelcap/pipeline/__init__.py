"""One clip's stages in order, and the scheduling of many clips."""
