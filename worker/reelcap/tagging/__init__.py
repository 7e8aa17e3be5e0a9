"""Tags: predicted from similar training videos, joined with outside ones, and cached."""
