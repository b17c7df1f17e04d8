"""Steps, tapes, matching and the replay machine. No I/O and no provider's wire format."""
