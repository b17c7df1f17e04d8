"""Where an agent calls. Agents that start without site packages import this too."""

import os

GATEWAY_PATHS = {
    "OPENAI_BASE_URL": "openai/v1",
    "ANTHROPIC_BASE_URL": "anthropic",
    "GOOGLE_GEMINI_BASE_URL": "gemini",
}


def base_url(variable):
    """What a process that was started here would read. A block leaves its own variable alone."""
    session = os.getenv("PLAYHEAD_REPLAY_URL")
    if session and variable in GATEWAY_PATHS and not os.getenv(variable, "").startswith(session):
        return f"{session}/{GATEWAY_PATHS[variable]}"
    return os.environ[variable]
