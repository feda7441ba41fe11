"""Accelerate a program that never imports this package, by an environment variable or `run`."""
