"""Calls each pickled function on standard input, and pickles its result or its traceback."""

import asyncio
import gc
import os
import pickle
import sys
import traceback
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    gc.set_threshold(50_000)
    # Frameworks cache their HTTP clients, whose connections die with the loop that made them.
    runner = asyncio.Runner()
    asyncio.run = lambda work: runner.run(work)
    with open(os.dup(1), "wb") as results:
        os.dup2(2, 1)
        while sys.stdin.buffer.peek():
            function, *arguments = pickle.load(sys.stdin.buffer)
            try:
                result = function(*arguments)
            except Exception:
                result = traceback.format_exc()
            pickle.dump(result, results)
            results.flush()
