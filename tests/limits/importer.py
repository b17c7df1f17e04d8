"""Runs `playhead import` on each path that it is sent, and answers with what that printed."""

import json
import sys

from tests.support.wire import command

for line in sys.stdin:
    print(json.dumps(command("import", line.strip())), flush=True)
