"""Test support. Nothing here imports playhead, so the stand-in provider shares no bug with it."""
