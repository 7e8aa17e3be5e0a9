"""What the tests and the benchmarks share: real services, deployments and synthetic media."""
