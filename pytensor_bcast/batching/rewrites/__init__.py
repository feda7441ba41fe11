"""Rewrites of the batching Ops."""
