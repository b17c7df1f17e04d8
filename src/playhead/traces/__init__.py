"""Runs from OpenTelemetry: reading spans, and putting them together as a tape."""
