"""A run as lines of JSON, in a file or on their way to a store."""
