import os

# Only `make test-agents` installs the agents.
collect_ignore = ["node_modules", *["test_agents.py"] * ("PLAYHEAD_TEST_AGENTS" not in os.environ)]
