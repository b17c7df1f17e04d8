"""One agent's recording, replay or fork: requests in, and replies or live calls out."""
