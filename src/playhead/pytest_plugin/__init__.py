"""The pytest plugin. Every suite loads it, whatever its version of pytest."""

from inspect import signature

import pytest

# pytest 7.4 also runs on a pluggy from before the kind of hook wrapper that the plugin uses.
_IS_SUPPORTED = (
    getattr(pytest, "version_tuple", (0,))[:2] >= (7, 4)
    and "wrapper" in signature(pytest.hookimpl).parameters
)

pytest_plugins = [f"{__name__}.{'hooks' if _IS_SUPPORTED else 'unsupported'}"]
