"""Running an agent on this machine against a session, and reporting how it went."""
