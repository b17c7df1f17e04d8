"""What a run or a project may be called."""

import re
from functools import lru_cache
from hashlib import sha256

from playhead.model.errors import UsageError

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


@lru_cache(maxsize=1024)
def session_run_name(session_id: str) -> str:
    """The id itself where a run can have it, else a likeness that no other id shares."""
    try:
        check_run_name(session_id)
    except UsageError:
        likeness = re.sub(r"[^\w.:@-]+", "_", session_id[:160]).lstrip("-@.")
        return f"{likeness}~{_hashed(session_id)[:12]}"
    return session_id


def trace_run_name(trace_id: str) -> str:
    return f"trace:{trace_id}"


def traced_run_id(name: str) -> str:
    """The `trace_id` of a run built from spans: a version 8 UUID that follows from its name."""
    digits = _hashed(name)
    return f"{digits[:8]}-{digits[8:12]}-8{digits[12:15]}-8{digits[15:18]}-{digits[18:30]}"


def _hashed(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()


def check_project_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise UsageError(
            f"{name!r} cannot be a project's name. Use up to 64 letters, digits, '.', '_' and '-'."
        )
