"""Graph rewrites: make broadcasts explicit, remove what is proved, lower batched forms."""
