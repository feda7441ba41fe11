"""Rewrites of the sliding windows."""
