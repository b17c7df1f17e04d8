"""The variables that point an agent's SDKs at Playhead, on this machine or on a server."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.providers.interception import OfflineAgent
from playhead.providers.registry import PROVIDERS
from playhead.session.upstreams import PLACEHOLDER, Upstream

TOKEN_PATH = "/oauth-token"
# LiteLLM would otherwise download its price table.
_OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}


class AgentEnvironment(NamedTuple):
    always: dict[str, str]
    if_set: dict[str, str]
    """These only replace a value that the agent would inherit. An empty one turns it off."""

    def changes_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        replaced = {name: value for name, value in self.if_set.items() if environment.get(name)}
        return replaced | self.always


def agent_variables(
    base: str,
    upstreams: Mapping[str, Upstream],
    environment: Mapping[str, str],
    offline_for: RunInfo | None,
) -> dict[str, str | None]:
    """What to change for an agent of a local gateway; None removes a variable.

    `offline_for` is the run being replayed, if no call may go live. The agent then gets no key.
    """
    urls = {each.variable: f"{base}/{segment}{each.suffix}" for segment, each in upstreams.items()}
    keys = _keys_for_replay(offline_for) if offline_for else None
    built = _build(base, urls, keys, lambda name: PLACEHOLDER + name)
    changes = built.always | _no_proxy(environment)
    changes |= {name: value for name, value in built.if_set.items() if name in environment}
    if offline_for:
        changes |= _OFFLINE
        for provider in PROVIDERS:
            changes |= provider.offline_variables
    # Removed even if unset now, as a process that was started earlier may have them.
    return changes | {name: None for name, value in built.if_set.items() if not value}


def login_stand_ins(
    base: str, tape: Tape, environment: Mapping[str, str], write_file: Callable[[bytes], str]
) -> dict[str, str | None]:
    """For a replay that cannot go live, in place of the cloud logins that its agent had."""
    firsts = {step.request.envelope.upstream: step.call for step in reversed(tape.model_steps)}
    changes: dict[str, str | None] = {}
    for provider in PROVIDERS:
        if provider.interception and (call := firsts.get(provider.name)):
            agent = OfflineAgent(call, environment, PLACEHOLDER, base + TOKEN_PATH, write_file)
            changes |= provider.interception.replay_variables(agent)
    return changes


def server_environment(base: str, key: str) -> AgentEnvironment:
    """For an agent of a server's replay.

    No client may send the project's key anywhere else, or a provider's key to the server.
    """
    urls = {
        variable: f"{base}/{provider.name}{provider.suffix}"
        for provider in PROVIDERS
        for variable in provider.variables
    }
    # One variable for each key, since google-genai warns when it finds both of its own.
    built = _build(base, urls, [each.keys[-1] for each in PROVIDERS if each.keys], lambda _: key)
    clouds = {
        host.variable: f"{base}/{each.name}" for each in PROVIDERS for host in each.cloud_hosts
    }
    return AgentEnvironment(built.always | {"PLAYHEAD_API_KEY": key}, clouds | built.if_set)


def _build(
    base: str,
    urls: dict[str, str],
    keys: Iterable[str] | None,
    value_of_key: Callable[[str], str],
) -> AgentEnvironment:
    """`keys` are the key variables to set. With None, the agent keeps its own keys."""
    # Without PLAYHEAD_REPLAY_URL, functions marked with `@playhead.tool` would run.
    always = urls | {"PLAYHEAD_REPLAY_URL": base}
    # LangChain sends even loopback calls to these proxies.
    if_set = {each.proxy_variable: "" for each in PROVIDERS if each.proxy_variable}
    if keys is not None:
        always |= {name: value_of_key(name) for name in keys}
        known = (name for each in PROVIDERS for name in (*each.keys, *each.other_keys))
        if_set |= {name: value_of_key(name) for name in known if name not in always}
    return AgentEnvironment(always, if_set)


def _keys_for_replay(run: RunInfo) -> set[str]:
    names = set(run.keys)
    for provider in PROVIDERS:
        # If the agent used one of a provider's variables, the others stay unset.
        if names.isdisjoint(provider.keys):
            names.update(provider.keys)
        names.update(host.key for host in provider.cloud_hosts if host.variable in run.upstreams)
    return names


def _no_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """Keeps the agent's calls to the gateway away from any proxy."""
    changes = {}
    for name, other_case in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
        hosts = environment.get(name) or environment.get(other_case, "")
        changes[name] = hosts if hosts == "*" else ",".join(filter(None, (hosts, "127.0.0.1")))
    return changes
