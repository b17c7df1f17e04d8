"""Experiments on a run: which step made it fail, and whether a change helps."""
