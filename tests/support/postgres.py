"""Throwaway databases in the cluster that PLAYHEAD_TEST_POSTGRES names."""

import secrets
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg

from .needs import CLUSTER, need


@contextmanager
def postgres_database():
    """Gives the URL of an empty database."""
    need(CLUSTER, "needs PLAYHEAD_TEST_POSTGRES, the URL of a cluster; .ci/run starts one")
    name = f"playhead_test_{secrets.token_hex(6)}"
    with psycopg.connect(CLUSTER, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(CLUSTER)._replace(path=f"/{name}").geturl()
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


DATABASES = ("sqlite", "postgresql")


@contextmanager
def empty_store(database, folder):
    """Gives a value for PLAYHEAD_STORE, on one of DATABASES."""
    if database == "sqlite":
        yield str(folder / "store")
    else:
        with postgres_database() as url:
            yield url
