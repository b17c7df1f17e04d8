"""The ways in which an agent's calls reach a session, and the client that forwards them.

The agent starts before the HTTP server and client are loaded, so `app`, `relay` and `server` are
imported only once they are needed.
"""
