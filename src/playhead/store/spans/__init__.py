"""Runs built from spans: appended as they arrive, and made into a tape on reading."""
