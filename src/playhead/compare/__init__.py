"""Whether two requests ask the same question, and where two runs differ. No I/O."""
