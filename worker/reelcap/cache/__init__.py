"""What is kept of a clip so that it is not worked on twice, and where it is kept."""
