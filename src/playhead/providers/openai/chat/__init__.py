"""OpenAI chat completions, with Azure and compatible hosts."""
