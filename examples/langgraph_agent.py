"""A weather agent on LangGraph."""

import argparse
import asyncio

from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is the weather in Paris?")
parser.add_argument("--model", choices=["openai", "anthropic"], default="openai")
parser.add_argument("--stream", action="store_true")
parser.add_argument("--async", action="store_true", dest="use_async")
args = parser.parse_args()


def get_weather(city: str) -> dict:
    """Get the weather in a city."""
    return {"forecast": "rain", "celsius": 12}


if args.model == "openai":
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-4o-mini", streaming=args.stream, stream_usage=True)
else:
    from langchain_anthropic import ChatAnthropic

    model = ChatAnthropic(model="claude-sonnet-5-5", max_tokens=1024, streaming=args.stream)

ask = (
    RunnableLambda(lambda state: state["messages"])
    | model.bind_tools([get_weather])
    | RunnableLambda(lambda message: {"messages": [message]})
)
graph = StateGraph(MessagesState)
graph.add_node("model", ask)
graph.add_node("tools", ToolNode([get_weather]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
agent = graph.compile()

question = {"messages": [("user", args.question)]}
state = asyncio.run(agent.ainvoke(question)) if args.use_async else agent.invoke(question)
print(state["messages"][-1].text)
