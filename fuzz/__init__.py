"""Fuzzing of the parsers, with atheris. `make fuzz` runs it."""
