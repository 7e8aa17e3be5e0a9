"""Kafka: the worker's loop, and the commands that feed and read its topics."""
