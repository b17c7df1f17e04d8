"""The Converse API, which every text model on Bedrock takes."""
