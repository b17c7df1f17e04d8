"""Experiments on a run: which step made it fail, and whether a change helps."""

from playhead.services.blame.curves import Curve, curve

__all__ = ["Curve", "curve"]
