"""The vector loops on each back end."""
