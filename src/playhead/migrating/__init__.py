"""Moving a test suite from cassettes to tapes."""
