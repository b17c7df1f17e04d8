"""An agent that follows a plan, and writes down what it heard. Run as a script, it takes one."""

import json
import os
import sys
from pathlib import Path

import playhead
from tests.support.wire import chat, send


@playhead.tool
def refund(order: str) -> str:
    with open(Path(os.environ["SCENARIO"], "refunds"), "a") as refunds:
        refunds.write(f"{order}\n")
    return f"refunded {order}"


def ask(question):
    body = question if isinstance(question, dict) else chat(question)
    got = send(body, headers={"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"})
    return got.text if got.status == 200 else got.error["type"]


def act(action):
    if not isinstance(action, list):
        return ask(action)
    try:
        return refund(*action)
    except playhead.TapeMismatch:
        return "replay_divergence"
    except playhead.PlayheadError as error:
        return str(error).partition(":")[0]


def run():
    """A plan holds questions, whole request bodies, and in a list the order to refund."""
    folder = Path(os.environ["SCENARIO"])
    plan = json.loads((folder / "plan.json").read_text())
    (folder / "heard.json").write_text(json.dumps([*map(act, plan)]))


if __name__ == "__main__":
    sys.exit(run())
