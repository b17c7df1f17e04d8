"""`@playhead.tool` beneath a framework's own decorator."""

import asyncio

import pytest

import playhead
from tests.clients.agents import OFFLINE_ENV
from tests.support.talk import QUESTION

pytestmark = pytest.mark.real_agent


async def openai_agents(ran):
    from agents import Agent, OpenAIProvider, RunConfig, RunContextWrapper, Runner, function_tool
    from openai import AsyncOpenAI

    @function_tool
    @playhead.tool
    async def get_weather(context: RunContextWrapper, city: str) -> dict:
        ran.append(city)
        return {"forecast": "rain"}

    agent = Agent("weather", model="gpt-4o-mini", tools=[get_weather])
    provider = OpenAIProvider(openai_client=AsyncOpenAI())
    config = RunConfig(model_provider=provider, tracing_disabled=True)
    return (await Runner.run(agent, QUESTION, run_config=config)).final_output


async def pydantic_ai(ran):
    from pydantic_ai import Agent, RunContext

    agent = Agent("openai:gpt-4o-mini")

    @agent.tool
    @playhead.tool
    def get_weather(context: RunContext, city: str) -> dict:
        ran.append(city)
        return {"forecast": "rain"}

    return (await agent.run(QUESTION)).output


async def langchain(ran):
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    @tool
    @playhead.tool
    def get_weather(city: str, config: RunnableConfig) -> dict:
        """Get the weather in a city."""
        ran.append(city)
        return {"forecast": "rain"}

    model = ChatOpenAI(model="gpt-4o-mini").bind_tools([get_weather])
    asked = model.invoke(QUESTION)
    config = {"metadata": {"varies": len(ran)}}
    return model.invoke([QUESTION, asked, get_weather.invoke(asked.tool_calls[0], config)]).text


@pytest.mark.parametrize("agent", [openai_agents, pydantic_ai, langchain])
def test_tool_runs_only_in_the_recording(agent, steady, monkeypatch):
    for name, value in OFFLINE_ENV.items():
        monkeypatch.setenv(name, value)
    ran = []

    with asyncio.Runner() as runner:
        with playhead.record("parent") as recording:
            answer = runner.run(agent(ran))
        with playhead.replay("parent"):
            assert runner.run(agent(ran)) == answer
        with playhead.fork("parent", at=1, tool_result={"forecast": "sun"}):
            assert "sun" in runner.run(agent(ran))

    assert (ran, recording.summary.steps) == (["Paris"], 3)


@pytest.mark.whole
def test_what_langgraph_keeps_for_a_tool_refuses_only_another_user():
    from langchain_core.callbacks import CallbackManagerForToolRun
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.store.memory import InMemoryStore

    def agent(who):
        builder = StateGraph(MessagesState).add_node("idle", lambda _: {}).set_entry_point("idle")
        graph, store = builder.compile(checkpointer=InMemorySaver()), InMemoryStore()
        graph.invoke({"messages": ["Hello"]}, {"configurable": {"thread_id": "1"}})
        store.put(("users",), "name", {"name": who})
        look = playhead.tool(name="look")(lambda store, run_manager: graph.name)
        look(store, CallbackManagerForToolRun.get_noop_manager())

    with playhead.record("run"):
        agent("alice")
    with playhead.replay("run"):
        agent("alice")
    with pytest.raises(playhead.TapeMismatch, match=r"context\.store"), playhead.replay("run"):
        agent("bob")


@pytest.mark.whole
def test_an_empty_store_that_a_tool_fills_replays():
    from langgraph.store.memory import InMemoryStore

    @playhead.tool
    def remember(name, store) -> int:
        store.put(("users",), name, {})
        return len(store.search(("users",)))

    for block in (playhead.record("run"), playhead.replay("run")):
        store = InMemoryStore()
        with block:
            assert [remember("alice", store), remember("bob", store)] == [1, 2]
