"""The HTTP API as its callers see it: its bodies, and a typed client."""
