"""Reads runs that other tools recorded: traces, cassettes and HAR files."""
