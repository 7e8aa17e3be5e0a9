"""The Triton client, the server, and the models that run inside it."""
