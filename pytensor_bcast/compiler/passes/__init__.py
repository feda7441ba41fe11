"""Passes over the IR: arranging the axes of loops, fusing them, and planning memory."""
