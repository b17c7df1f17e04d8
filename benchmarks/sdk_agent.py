"""An ordinary tool loop on the openai SDK: `python -m benchmarks.sdk_agent WORKLOAD REPORT`.

Its whole run is timed, so it makes no pause.
"""

# ruff: noqa: E402
import time

# Read before the other imports, which are part of an agent's run.
STARTED = time.monotonic()

import sys

from openai import OpenAI

from benchmarks.loads import write_report
from benchmarks.workloads import MODEL, Workload, gist


def run(workload: Workload) -> None:
    client = OpenAI(max_retries=0)
    messages = list(workload.opening)
    for call in range(workload.calls):
        answer = client.chat.completions.create(
            model=MODEL, messages=messages, tools=workload.tools
        )
        reply = answer.choices[0].message.model_dump(include={"role", "content", "tool_calls"})
        if gist(reply) != gist(workload.reply(call)):
            sys.exit(f"Call {call} got the wrong answer: {reply}")
        messages += reply, workload.tool_result(call)


if __name__ == "__main__":
    run(Workload.from_argument(sys.argv[1]))
    write_report(STARTED, [])
