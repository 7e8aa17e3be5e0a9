"""Live video, cut into ordinary clips by a recorder process for each source."""
