"""Run several scripts in one process, so that an SDK's slow import is paid once.

Each argument is a JSON list: a script's path, then its arguments.
"""

import asyncio
import json
import runpy
import sys

if __name__ == "__main__":
    with asyncio.Runner() as runner:
        # Frameworks cache their HTTP clients, whose connections die with the loop that made them.
        asyncio.run = runner.run
        for argv in map(json.loads, sys.argv[1:]):
            sys.argv = argv
            runpy.run_path(argv[0], run_name="__main__")
