"""The suite that `benchmarks.tape_tests` copies into a project: tool loops on the openai SDK."""

import os

import httpx2
import pytest
from openai import OpenAI

from benchmarks.workloads import MODEL, Workload, gist

WORKLOAD = Workload.from_argument(os.environ["WORKLOAD"])
MARKS = {
    "Playhead": pytest.mark.tape,
    "pytest-recording": pytest.mark.vcr(match_on=os.environ.get("MATCH_ON", "uri").split()),
    "cassetter": pytest.mark.vcr,
    "in memory": pytest.mark.filterwarnings("default"),
}
answers = map(WORKLOAD.answer, range(WORKLOAD.calls))


@pytest.fixture(scope="module")
def vcr_config() -> dict[str, list[str]]:
    """Like Playhead, cassetter is to answer only the question that it recorded."""
    is_cassetter = os.environ["RECORDER"] == "cassetter"
    return {"match_on": ["method", "uri", "json_body"]} if is_cassetter else {}


def from_memory(request: httpx2.Request) -> httpx2.Response:
    return httpx2.Response(200, content=next(answers), headers={"content-type": "application/json"})


transport = httpx2.MockTransport(from_memory) if os.environ["RECORDER"] == "in memory" else None
client = OpenAI(max_retries=0, http_client=httpx2.Client(transport=transport))


@MARKS[os.environ["RECORDER"]]
@pytest.mark.parametrize("first", range(0, WORKLOAD.calls, WORKLOAD.loop_calls or WORKLOAD.calls))
def test_loop(first: int) -> None:
    messages = list(WORKLOAD.opening)
    for call in range(first, WORKLOAD.calls):
        answer = client.chat.completions.create(
            model=MODEL, messages=messages, tools=WORKLOAD.tools
        )
        reply = answer.choices[0].message.model_dump(include={"role", "content", "tool_calls"})
        assert gist(reply) == gist(WORKLOAD.reply(call))
        if not reply["tool_calls"]:
            break
        messages += reply, WORKLOAD.tool_result(call)
