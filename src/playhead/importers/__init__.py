"""Adds to a store the runs that other tools recorded: cassettes, HAR files and trace files."""
