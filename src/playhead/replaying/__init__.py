"""The state machine that serves a tape, with its events and a fork's edits. No I/O.

A package named `replay` would hide the function `playhead.replay`.
"""
