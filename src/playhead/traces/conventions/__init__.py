"""The attribute conventions in which instrumentations describe a model call or a tool."""
