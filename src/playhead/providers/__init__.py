"""Model providers and their wire formats. Each provider is a folder, listed in `registry`."""
