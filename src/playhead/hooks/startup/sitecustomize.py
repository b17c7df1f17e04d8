"""Python runs this as it starts. Its folder is on an agent's PYTHONPATH, and holds nothing else."""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load_hooks() -> None:
    # Under its usual name, so that a block in this process shares it. Playhead itself may be
    # missing here, so the package is loaded without its parent.
    from importlib.machinery import SourceFileLoader

    name, folder = "playhead.hooks", os.path.dirname(_HERE)
    hooks = sys.modules[name] = type(sys)(name)
    hooks.__path__, hooks.__package__ = [folder], name
    hooks.__file__ = os.path.join(folder, "__init__.py")
    SourceFileLoader(name, hooks.__file__).exec_module(hooks)
    if os.environ.get("PLAYHEAD_CAPTURE_URL"):
        hooks.install()
    elif _ON_STANDBY:
        hooks.install()
        standby = __import__(f"{name}.standby", fromlist=["hide"])
        standby.hide()
        standby.follow_as_standby()


def _run_the_shadowed_one() -> None:
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_MOVED_ROOT = os.environ.get("PLAYHEAD_MOVED_ROOT")
_ON_STANDBY = os.environ.get("PLAYHEAD_CAPTURE_STANDBY")
_IS_WANTED = os.environ.get("PLAYHEAD_CAPTURE_URL") or _MOVED_ROOT or _ON_STANDBY
_CAN_LOAD = sys.hexversion >= 0x03090000
if _IS_WANTED and _CAN_LOAD and "playhead.hooks" not in sys.modules:
    _load_hooks()
_run_the_shadowed_one()
if _MOVED_ROOT and _CAN_LOAD:
    from playhead.hooks.moved_imports import MovedImports

    MovedImports(*_MOVED_ROOT.split("\n")).install()
