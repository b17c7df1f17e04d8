"""Chat streams on the openai SDK: `python -m benchmarks.stream_sdk_client STREAMS REPORT PAUSE`."""

import json
import sys
import time
from statistics import median

from openai import OpenAI

from benchmarks.stream_traffic import Streams


def time_calls(streams: Streams) -> list[float]:
    client, seconds = OpenAI(max_retries=0), []
    for call in range(streams.calls):
        asked, began = json.loads(streams.request(call)[2]), time.perf_counter()
        pieces = [it.choices[0].delta.content for it in client.chat.completions.create(**asked)]
        seconds.append(time.perf_counter() - began)
        if "".join(filter(None, pieces)) != "".join(streams.words(call)):
            sys.exit(f"Call {call} got the wrong answer.")
    return [median(seconds)]


if __name__ == "__main__":
    Streams.run_client(time_calls)
