"""Servers are slow to start, so tests share them and each takes a project of its own."""

from contextlib import ExitStack
from itertools import count

import pytest

from tests.server.caller import Caller
from tests.support.postgres import DATABASES, empty_store, postgres_database
from tests.support.provider import Provider
from tests.support.team_server import TeamServer

PROJECTS = 600
_numbers = count()


@pytest.fixture(scope="session")
def shared_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def model(shared_provider):
    """The provider of every project from `join`."""
    shared_provider.requests.clear()
    return shared_provider


@pytest.fixture(scope="session")
def operator_env(shared_provider, tmp_path_factory):
    url = shared_provider.url
    urls = {"openai": f"{url}/v1", "anthropic": url, "gemini": url}
    path = tmp_path_factory.mktemp("operator") / "providers.toml"
    path.write_text(
        "".join(
            f'[team-{number}.{name}]\nurl = "{url}"\nkey_env = "TEAM_{name.upper()}"\n'
            for number in range(PROJECTS)
            for name, url in urls.items()
        )
    )
    keys = {f"TEAM_{name.upper()}": f"the-operators-{name}-key" for name in urls}
    return {"PLAYHEAD_PROVIDERS": str(path), **keys, **shared_provider.env}


@pytest.fixture(scope="session")
def join():
    """Gives a full key of a new project."""

    def join(server):
        project = f"team-{next(_numbers)}"
        return Caller(server, project, server.key(project))

    return join


@pytest.fixture(scope="session")
def sqlite_server(operator_env, tmp_path_factory):
    with TeamServer(tmp_path_factory.mktemp("served"), operator_env) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql_pair(operator_env):
    """Two servers that started at once on an empty database."""
    with postgres_database() as store, ExitStack() as stack:
        servers = [stack.push(TeamServer(store, operator_env)) for _ in range(2)]
        yield [server.ready() for server in servers]


@pytest.fixture(scope="session")
def postgresql_server(postgresql_pair):
    return postgresql_pair[0]


@pytest.fixture(params=DATABASES)
def team(request, join):
    return join(request.getfixturevalue(f"{request.param}_server"))


@pytest.fixture
def local(sqlite_server, join):
    """Like `team`, for behaviour in which the database plays no part."""
    return join(sqlite_server)


@pytest.fixture(params=DATABASES)
def store(request, tmp_path):
    with empty_store(request.param, tmp_path) as location:
        yield location
