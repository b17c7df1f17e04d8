"""Playhead's speed, disk and memory, measured beside its peers. Run `python -m benchmarks`."""
