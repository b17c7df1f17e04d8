"""The data path between an agent and its provider.

The agent starts before the HTTP server and client are loaded, so `app`, `relay` and `server` are
imported only once they are needed.
"""
