"""Stays in a recording until its input ends, so that a test can call the embedded gateway."""

import os
import sys

import playhead
from tests.support.addresses import base_url

with playhead.record("embedded"):
    print(base_url("OPENAI_BASE_URL"), os.environ["PLAYHEAD_REPLAY_URL"], flush=True)
    sys.stdin.read()
