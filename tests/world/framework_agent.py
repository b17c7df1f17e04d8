"""Agents as their frameworks' guides write them: look up an order, then refund it."""

import os
import sys

import requests

SHOP = os.environ["SHOP_URL"]


def look_up(order: str) -> str:
    """Look up an order.

    Args:
        order: The order's number.
    """
    return requests.get(f"{SHOP}/orders/{order}", timeout=10).text


def refund(order: str) -> str:
    """Refund an order.

    Args:
        order: The order's number.
    """
    return requests.post(f"{SHOP}/refunds", json={"order": order}, timeout=10).text


def with_smolagents(task):
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    tools = [tool(look_up), tool(refund)]
    return ToolCallingAgent(tools, OpenAIServerModel("gpt-4o"), verbosity_level=-1).run(task)


def with_langgraph(task):
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import create_react_agent

    agent = create_react_agent(ChatOpenAI(model="gpt-4o"), [look_up, refund])
    return agent.invoke({"messages": [("user", task)]})["messages"][-1].content


if __name__ == "__main__":
    print(globals()[f"with_{sys.argv[1]}"]("Refund order 7."))
