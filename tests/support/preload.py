"""What a warm process does once, so that none of its forks has to."""

import pkgutil
from contextlib import closing
from importlib import import_module
from tempfile import TemporaryDirectory

import playhead
from playhead.profiles.loading import profiles
from playhead.providers.pricing import warm_up
from playhead.secrets import markers
from playhead.store.database import Database

from .warm import shared_scrypt

LIBRARIES = """alembic.migration alembic.operations
cryptography.hazmat.backends.openssl cryptography.x509 dotenv encodings.idna
encodings.utf_8_sig encodings.utf_16_be httpcore2 httptools psycopg rapidfuzz
sqlalchemy.dialects.postgresql uvloop"""
# These run as they are loaded, or belong to an agent's process and not to a command's.
LEFT_OUT = ("__main__", "cli.demo", "cli.mcp_server", "hooks", "pytest_plugin", "sdk")


def libraries():
    for name in LIBRARIES.split():
        import_module(name)
    warm_up()
    profiles()
    markers.scrypt = shared_scrypt()
    # The first app loads Litestar's plugins.
    import_module("litestar").Litestar(logging_config=None)
    # SQLAlchemy leaves much of its setting up to the first statements.
    with TemporaryDirectory() as folder, closing(Database(folder, create=True)):
        pass


def plugin():
    """What a suite with tapes loads. Its hooks are not yet in place."""
    import_module("playhead.sdk.blocks")
    warm_up()
    markers.scrypt = shared_scrypt()


def product():
    for module in pkgutil.walk_packages(playhead.__path__, "playhead."):
        if not module.name.removeprefix("playhead.").startswith(LEFT_OUT):
            import_module(module.name)
