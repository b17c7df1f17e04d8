"""The libraries that are known to speak HTTP in native code, which no hook reaches."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from playhead import hooks
from playhead.sdk import redirect

# They may read the proxy's variables only once, so in a suite they get them in every test.
_NAMES = (
    "baml_py",
    "curl_cffi",
    "deltalake",
    "duckdb",
    "grpc",
    "impit",
    "lancedb",
    "obstore",
    "polars",
    "primp",
    "pycurl",
    "pyqwest",
    "pyreqwest",
    "rnet",
    "tensorzero",
)
_BAML_CALLS = ("call_function", "call_function_sync", "stream_function", "stream_function_sync")


def follow(on_import: Callable[[], None]) -> None:
    hooks.when_imported("baml_py", _wrap_baml)
    hooks.when_imported("curl_cffi", _wrap_curl)
    for name in _NAMES:
        hooks.when_imported(name, lambda module: on_import())


def is_any_loaded() -> bool:
    return any(name in sys.modules for name in _NAMES)


def _wrap_curl(module: Any) -> None:
    """It names the file of authorities by itself."""
    set_option = module.Curl.setopt

    @wraps(set_option)
    def setopt(self: Any, option: Any, value: Any) -> Any:
        if option == module.CurlOpt.CAINFO and (capture := redirect.active):
            value = capture.variables_for({"SSL_CERT_FILE": os.fsdecode(value)})["SSL_CERT_FILE"]
        return set_option(self, option, value)

    module.Curl.setopt = setopt


def _wrap_baml(module: Any) -> None:
    """It trusts no added authority, and takes its base URLs from a copy of `os.environ`."""

    def wrapped(call: Any) -> Any:
        @wraps(call)
        def call_through_gateway(*arguments: Any, **options: Any) -> Any:
            return call(*map(_with_gateway_urls, arguments), **options)

        return call_through_gateway

    for name in _BAML_CALLS:
        if call := getattr(module.BamlRuntime, name, None):
            setattr(module.BamlRuntime, name, wrapped(call))


def _with_gateway_urls(argument: Any) -> Any:
    is_environment = type(argument) is dict and "PLAYHEAD_REPLAY_URL" in argument
    capture = redirect.active
    return argument | capture.gateway_urls(argument) if capture and is_environment else argument
