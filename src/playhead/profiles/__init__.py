"""What Playhead knows of each coding agent, as one TOML file for each."""
