"""General helpers that know nothing of video."""
