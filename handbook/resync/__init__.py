"""Resync runs, from the window to the review."""
