"""Runs a script in a fork, after the hooks that a new Python would have loaded as it started."""

import runpy
import sys
from importlib import import_module

sys.modules.pop("sitecustomize", None)
import_module("sitecustomize")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
