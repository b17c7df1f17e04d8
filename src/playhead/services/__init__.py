"""The use cases that every shell calls."""
