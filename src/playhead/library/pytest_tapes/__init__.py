"""The parts of the pytest plugin that load only where a test is marked."""
