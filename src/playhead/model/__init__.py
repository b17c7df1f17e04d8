"""Records, steps, tapes and messages: what a run is. No I/O and no provider's wire format."""
