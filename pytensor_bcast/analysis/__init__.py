"""Symbolic lengths, and which Ops broadcast which operands on which axes."""
