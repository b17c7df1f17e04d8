"""The `playhead` command, with one more line in the registry."""

import runpy

from playhead.providers.registry import PROVIDERS
from tests.providers.acme import PROVIDER

PROVIDERS.append(PROVIDER)
runpy.run_module("playhead", run_name="__main__")
