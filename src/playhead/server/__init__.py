"""The team server: the HTTP API, its keys and its limits."""
