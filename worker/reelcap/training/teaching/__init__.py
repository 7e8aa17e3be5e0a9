"""Learning from videos that have no captions, by asking a teacher about some scenes."""
