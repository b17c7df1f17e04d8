"""A snapshot's part of a record's line."""

import os
from collections.abc import Callable
from typing import Literal
from urllib.parse import quote, unquote

from msgspec import Struct, structs

from playhead.model.files import FileChange, FileState, GitObject, GitState, ObjectId, is_safe_path
from playhead.model.records import Snapshot
from playhead.model.values import JsonObject
from playhead.secrets.masker import Masker
from playhead.tape_files.wire import CommonFields, WireBody, encode_body

# Starts a path that is not printable UTF-8, which is then percent-encoded.
_ESCAPED = "//"


class _WireChange(Struct, forbid_unknown_fields=True, omit_defaults=True):
    before: FileState | None = None
    after: FileState | None = None
    patch: str = ""


class _WireObject(WireBody, kw_only=True):
    type: Literal["blob", "tree", "commit", "tag"] = "blob"


class WireSnapshot(Struct, forbid_unknown_fields=True):
    changes: dict[str, _WireChange] = {}
    objects: dict[ObjectId, _WireObject] = {}
    git: GitState | None = None
    start: bool = False


def encode_snapshot(snapshot: Snapshot, masker: Masker) -> JsonObject:
    git = snapshot.git
    fields = {
        "start": snapshot.is_start,
        "git": git and _respelled(git, _as_text),
        "changes": {_as_text(path): _WireChange(*each) for path, each in snapshot.changes.items()},
        "objects": {
            id: ({} if kind == "blob" else {"type": kind})
            | encode_body(data, masker, as_json=False)
            for id, (kind, data) in snapshot.objects.items()
        },
    }
    return {"snapshot": {name: value for name, value in fields.items() if value}}


def decode_snapshot(line: CommonFields, wire: WireSnapshot) -> Snapshot:
    git = wire.git
    return Snapshot(
        order=line.n,
        start_us=line.time_us[0],
        changes={
            _as_path(path): FileChange(each.before, each.after, each.patch)
            for path, each in wire.changes.items()
        },
        objects={id: GitObject(each.type, each.data) for id, each in wire.objects.items()},
        git=git and _respelled(git, _as_path),
        is_start=wire.start,
        source=line.source,
    )


def _respelled(git: GitState, spell: Callable[[str], str]) -> GitState:
    inner = {spell(path): _respelled(each, spell) for path, each in git.inner.items()}
    return structs.replace(git, staged={spell(p): s for p, s in git.staged.items()}, inner=inner)


def _as_text(path: str) -> str:
    return path if path.isprintable() else _ESCAPED + quote(os.fsencode(path))


def _as_path(text: str) -> str:
    is_escaped = text.startswith(_ESCAPED)
    path = unquote(text.removeprefix(_ESCAPED), errors="surrogateescape") if is_escaped else text
    if not is_safe_path(path):
        raise ValueError(f"a snapshot has the path {text!r}, which is not inside a workspace")
    return path
