"""From a file's bytes to timed frames, shots and sound, in decoder processes."""
