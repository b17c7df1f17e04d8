"""Sends a run's model calls again with overrides, each on its recorded history."""
