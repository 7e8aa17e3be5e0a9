"""Making a bundle from captioned clips, and scoring one."""
