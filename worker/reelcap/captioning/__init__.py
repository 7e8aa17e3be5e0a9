"""From a scene's features to its tags, its sentences and their ranking."""
