"""What a run or a project may be called."""

import re

from playhead.core.errors import UsageError

DEFAULT_PROJECT = "default"
LONGEST_NAME = 200


def check_run_name(name: str) -> None:
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable() or "/" in name:
        raise UsageError(
            f"{name[:LONGEST_NAME]!r} cannot be a run's name. Use 1 to {LONGEST_NAME} printable "
            "characters other than '/'."
        )
    if name[0] in "-@. " or name[-1] == " ":
        raise UsageError(
            f"{name!r} cannot be a run's name. It must not start with '-', '@' or '.', or have a "
            "space at either end."
        )


def check_project_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise UsageError(
            f"{name!r} cannot be a project's name. Use up to 64 letters, digits, '.', '_' and '-'."
        )
