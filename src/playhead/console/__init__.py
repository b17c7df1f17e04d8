"""The console: pages that a browser shows, and a run as one HTML file."""
