"""Recorded runs as a regression suite: verdicts, their causes, and repair."""
