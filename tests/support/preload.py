"""What a warm process does once, so that none of its forks has to.

The workers share its results too.
"""

import hashlib
import os
import pkgutil
from contextlib import closing, suppress
from functools import lru_cache, partial
from importlib import import_module
from tempfile import TemporaryDirectory

import jinja2
import sqlalchemy

import playhead
from playhead.console import rendering
from playhead.model.records import Call, Response
from playhead.model.runs import new_run
from playhead.profiles.loading import profiles
from playhead.providers.parse_cache import ParseCache
from playhead.providers.pricing import warm_up
from playhead.providers.reader import RequestReader
from playhead.secrets import markers, search
from playhead.secrets.masker import Masker
from playhead.store import database
from playhead.store.runs import Runs
from playhead.tape_files.writer import RunWriter

from .warm import scratch

LIBRARIES = """alembic.migration alembic.operations
cryptography.hazmat.backends.openssl cryptography.x509 dotenv encodings.idna
encodings.utf_8_sig encodings.utf_16_be httpcore2 httptools psycopg rapidfuzz
sqlalchemy.dialects.postgresql uvloop"""
# These run as they are loaded, or belong to an agent's process and not to a command's.
LEFT_OUT = ("__main__", "cli.demo", "cli.mcp_server", "hooks", "pytest_plugin", "sdk")


class _Statements(dict):
    """SQLAlchemy's keys begin with an object that each engine has for itself."""

    def get(self, key):
        return super().get(key[1:])

    def __setitem__(self, key, compiled):
        super().__setitem__(key[1:], compiled)


def share_results():
    """Test after test would compile the same SQL, and hash and index the same made-up keys."""
    folder, statements = scratch(), _Statements()

    def create_engine(url, **options):
        if url.drivername == "sqlite":
            options["execution_options"] = {"compiled_cache": statements}
        return sqlalchemy.create_engine(url, **options)

    def scrypt(password, **options):
        # A link is written at once, so no process can read half an answer.
        link = folder / hashlib.sha256(repr((password, options)).encode()).hexdigest()
        with suppress(OSError):
            return bytes.fromhex(os.readlink(link))
        answer = hashlib.scrypt(password, **options)
        with suppress(OSError):
            link.symlink_to(answer.hex())
        return answer

    database.create_engine, markers.scrypt = create_engine, scrypt
    search.literal_of, search.blocks_of = map(lru_cache, (search.literal_of, search.blocks_of))


def share_templates():
    """This writes files, and so is not for a process whose disk a test fills."""
    compiled = jinja2.FileSystemBytecodeCache(str(scratch()))
    rendering.Environment = partial(jinja2.Environment, bytecode_cache=compiled)


def libraries():
    for name in LIBRARIES.split():
        import_module(name)
    share_results()
    warm_up()
    profiles()
    # The first app loads Litestar's plugins.
    import_module("litestar").Litestar(logging_config=None)
    _store_a_run()


def _store_a_run():
    """SQLAlchemy leaves much of its setting up to the first statements."""
    with TemporaryDirectory() as at, closing(Runs(database.Database(at, create=True))) as runs:
        info, parsed = new_run(None), ParseCache()
        body = b'{"model":"gpt-4o","messages":[{"role":"user","content":"Hi."}]}'
        asked = RequestReader(parsed).read("openai", "POST", "/chat/completions", body)
        writer = RunWriter(runs.begin(info), Masker({}))
        writer.add(Call(order=0, start_us=0, duration_us=0, request=asked, response=Response(200)))
        writer.finish(writer.tape(info, parsed))
        runs.load(info.run, parsed)


def plugin():
    """What a suite with tapes loads. Its hooks are not yet in place."""
    import_module("playhead.sdk.blocks")
    share_results()
    warm_up()


def product():
    share_templates()
    for module in pkgutil.walk_packages(playhead.__path__, "playhead."):
        if not module.name.removeprefix("playhead.").startswith(LEFT_OUT):
            import_module(module.name)
