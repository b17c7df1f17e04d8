"""`playhead demo`: a small agent, a stand-in model, and a tour of the commands."""
