"""The database of runs, keys and replays, on SQLite or PostgreSQL."""
