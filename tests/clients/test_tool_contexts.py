"""What a framework keeps for the caller refuses another user, and lets the same user replay."""

import asyncio
import functools
import sys
import threading
import uuid
from dataclasses import dataclass, make_dataclass

import pytest

import playhead
from tests.support.wire import everything_stored

pytestmark = pytest.mark.real_agent


@dataclass
class Order:
    run_id: str = "7"
    metadata: str = "gift"


def pydantic_ai(tool, prompt="Pay", **options):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    agent = Agent(TestModel())
    agent.tool(playhead.tool(tool))
    return asyncio.run(agent.run(prompt, **options)).output


def prompt(who):
    def pay(context) -> str:
        return context.prompt

    return pydantic_ai(pay, prompt=who)


def metadata_in_a_helper(who):
    def payer(context):
        return context.metadata["payer"]

    def pay(context) -> str:
        return payer(context)

    return pydantic_ai(pay, metadata={"payer": who})


def history_and_model(who):
    def pay(context) -> str:
        assert all([context.usage, context.model, context.agent, context.tool_call_id])
        return context.messages[0].parts[0].content

    return pydantic_ai(pay, prompt=who)


def override_of_a_sub_agent(who):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    helper = Agent(TestModel())

    async def pay(context) -> str:
        return (await helper.run("Pay", usage=context.usage)).output

    with helper.override(model=TestModel(custom_output_text=who)):
        return [pydantic_ai(pay), pydantic_ai(pay)]


def tool_input(who):
    from agents import RunContextWrapper

    pay = playhead.tool(name="pay")(lambda context: context.tool_input)
    return pay(RunContextWrapper(context=None, tool_input=who))


def field_of_a_subclass(who):
    from agents import RunContextWrapper

    @dataclass
    class Wrapper(RunContextWrapper):
        payer: str = ""

    return playhead.tool(name="pay")(lambda context: str(vars(context)))(Wrapper(None, payer=who))


def langgraph(node, config=None, context=None, store=None, resume=None):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from langgraph.types import Command

    builder = StateGraph(dict).add_node("pay", node).set_entry_point("pay")
    graph = builder.compile(checkpointer=InMemorySaver(), store=store)
    config = {"configurable": {"thread_id": str(uuid.uuid4())}} | (config or {})
    state = graph.invoke({}, config, context=context)
    return graph.invoke(Command(resume=resume), config) if resume else state


def in_a_graph(tool, **options):
    pay = playhead.tool(name="pay")(tool)
    return langgraph(lambda _: {"paid": pay()}, **options)


def get_runtime(who):
    from langgraph.runtime import get_runtime

    return in_a_graph(lambda: get_runtime().context["payer"], context={"payer": who})


def get_config_imported_by_the_tool(who):
    def pay():
        from langgraph.config import get_config

        return get_config()["metadata"]["payer"]

    return in_a_graph(pay, config={"metadata": {"payer": who}})


def get_store_of_a_module(who):
    from langgraph import config
    from langgraph.store.memory import InMemoryStore

    (store := InMemoryStore()).put(("users",), "payer", {"name": who})
    return in_a_graph(lambda: config.get_store().get(("users",), "payer").value, store=store)


def named_thread(who):
    from langchain_core.runnables import RunnableConfig

    @playhead.tool
    def pay(config: RunnableConfig) -> str:
        return config["configurable"]["thread_id"]

    return langgraph(lambda _, config: {"paid": pay(config)}, {"configurable": {"thread_id": who}})


def thread_that_is_handed_on(who):
    from langchain_core.runnables import RunnableConfig

    @playhead.tool
    def pay(config: RunnableConfig) -> str:
        return (lambda thread_id, **_: thread_id)(**config["configurable"])

    return langgraph(lambda _, config: {"paid": pay(config)}, {"configurable": {"thread_id": who}})


def same_names_on_another_object(who):
    def pay(context) -> str:
        order = Order()
        return context.deps + order.run_id + order.metadata

    return pydantic_ai(pay, deps=who, metadata={"request": str(uuid.uuid4())})


def metadata_in_a_decorator(who):
    def for_payer(tool):
        @functools.wraps(tool)
        def call(context):
            return context.metadata["payer"] + tool(context)

        return call

    @for_payer
    def pay(context) -> str:
        return context.deps

    return pydantic_ai(pay, deps="", metadata={"payer": who})


def runtime_beside_a_random_configuration(who):
    from langgraph.runtime import get_runtime

    return in_a_graph(
        lambda: get_runtime().context["payer"] + Order().metadata,
        context={"payer": who},
        config={"metadata": {"request": str(uuid.uuid4())}},
    )


def object_of_a_command(who):
    import click

    pay = playhead.tool(name="pay")(lambda: click.get_current_context().obj["payer"])
    with click.Context(click.Command("pay"), obj={"payer": who}):
        return pay()


def variable_of_a_logger(who):
    from structlog.contextvars import bound_contextvars, get_contextvars

    with bound_contextvars(payer=who, request=str(uuid.uuid4())):
        return playhead.tool(name="pay")(lambda: get_contextvars()["payer"])()


def random_id_among_all_variables_of_a_logger(who):
    from structlog.contextvars import bound_contextvars, get_contextvars

    with bound_contextvars(payer=str(uuid.UUID(bytes=who.encode().ljust(16), version=4))):
        return playhead.tool(name="pay")(lambda: str(get_contextvars()))()


def new_login_in_flask(who):
    import flask
    import flask_jwt_extended as jwt

    @playhead.tool
    def pay():
        flask.current_app.logger.info("Paying")
        return jwt.get_jwt_identity()

    app = flask.Flask("shop")
    app.config.update(JWT_SECRET_KEY="k" * 32, STARTED=str(uuid.uuid4()))
    jwt.JWTManager(app)
    with app.app_context():
        headers = {"Authorization": f"Bearer {jwt.create_access_token(who)}"}
    with app.test_request_context(headers=headers):
        jwt.verify_jwt_in_request()
        return pay()


def approval(who):
    from langgraph.types import interrupt

    state = in_a_graph(lambda: interrupt("Who pays?"), resume=who)
    assert state == {"paid": who}


def baggage(who):
    from opentelemetry import baggage, context

    token = context.attach(baggage.set_baggage("payer", who))
    try:
        return playhead.tool(name="pay")(lambda: baggage.get_baggage("payer"))()
    finally:
        context.detach(token)


def setting_of_a_module(who):
    import openai

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(openai, "organization", who)
        return playhead.tool(name="pay")(lambda: openai.organization)()


def key_of_a_module(who):
    import openai

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(openai, "api_key", f"key-of-{who}-0123456789")
        return playhead.tool(name="pay")(lambda: bool(openai.files))()


def local_of_werkzeug(who):
    from werkzeug.local import Local

    (caller := Local()).name = who
    return playhead.tool(name="pay")(lambda: caller.name)()


def state_of_a_websocket(who):
    from starlette.websockets import WebSocket

    socket = WebSocket({"type": "websocket", "path": "/", "state": {"payer": who}}, None, None)
    return playhead.tool(name="pay")(lambda: socket.state.payer)()


def info_of_a_database_session(who):
    from sqlalchemy.orm import Session

    session = Session(info={"payer": who})
    return playhead.tool(name="pay")(lambda: session.info["payer"])()


def attribute_of_the_thread(who):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.current_thread(), "payer", who, raising=False)
        return playhead.tool(name="pay")(lambda: threading.current_thread().payer)()


def command_line(who):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["agent.py", who])
        return playhead.tool(name="pay")(lambda: sys.argv[1])()


@pytest.mark.parametrize(
    "agent",
    [
        prompt,
        metadata_in_a_helper,
        history_and_model,
        override_of_a_sub_agent,
        tool_input,
        field_of_a_subclass,
        get_runtime,
        get_config_imported_by_the_tool,
        get_store_of_a_module,
        named_thread,
        thread_that_is_handed_on,
        same_names_on_another_object,
        metadata_in_a_decorator,
        runtime_beside_a_random_configuration,
        object_of_a_command,
        variable_of_a_logger,
        random_id_among_all_variables_of_a_logger,
        new_login_in_flask,
        approval,
        baggage,
        setting_of_a_module,
        key_of_a_module,
        local_of_werkzeug,
        state_of_a_websocket,
        info_of_a_database_session,
        attribute_of_the_thread,
        command_line,
    ],
)
def test_only_the_recorded_user_is_served(agent):
    with playhead.record("run"):
        answer = agent("alice")
    with playhead.replay("run"):
        assert agent("alice") == answer
    with pytest.raises(playhead.TapeMismatch, match="differs at context"), playhead.replay("run"):
        agent("bob")


def in_metadata(held):
    def pay(context) -> int:
        return len(context.metadata)

    return pydantic_ai(pay, metadata=held)


def in_dependencies(held):
    """As Agno has them."""
    context = make_dataclass("RunContext", ["dependencies"])(held)
    return playhead.tool(name="pay")(lambda context: len(context.dependencies))(context)


def hidden_from_traces(held):
    from langchain_core.runnables import RunnableConfig

    @playhead.tool
    def pay(config: RunnableConfig) -> int:
        return len(config["configurable"]["__logins"])

    return pay({"configurable": {"__logins": held}})


@pytest.mark.parametrize("agent", [in_metadata, in_dependencies, hidden_from_traces])
def test_a_key_under_any_name_is_compared_and_not_stored(agent):
    def logins(crm):
        return {"crm": crm, "db": [{"password": "v8Lq2xTz41"}]}

    with playhead.record("run"):
        answer = agent(logins("zq81Lk2vXw93"))
    with playhead.replay("run"):
        assert agent(logins("zq81Lk2vXw93")) == answer
    with pytest.raises(playhead.TapeMismatch, match=r"\.crm"), playhead.replay("run"):
        agent(logins("another"))
    stored = everything_stored()
    assert b'"crm"' in stored
    assert b"zq81Lk2vXw93" not in stored
    assert b"v8Lq2xTz41" not in stored


@pytest.mark.parametrize("is_annotated", [True, False])
def test_a_command_comes_back_with_its_messages(is_annotated):
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command

    def pay() -> Command:
        return Command(update={"messages": [ToolMessage("Paid", tool_call_id="1")]}, goto="ship")

    marked = playhead.tool(name="pay")(pay if is_annotated else lambda: pay())
    with playhead.record("run"):
        command = marked()
    with playhead.replay("run"):
        assert marked() == command


def test_a_command_that_cannot_be_rebuilt_is_not_served_as_text():
    from langgraph.types import Command, Send

    @playhead.tool
    def pay() -> Command:
        return Command(goto=[Send("ship", {"order": 7})])

    with playhead.record("run"):
        pay()
    with pytest.raises(playhead.UsageError, match="cannot be turned"), playhead.replay("run"):
        pay()
