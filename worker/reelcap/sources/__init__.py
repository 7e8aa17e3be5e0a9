"""From a URI to readable bytes: files, HTTP and S3, and which of them may be read."""
