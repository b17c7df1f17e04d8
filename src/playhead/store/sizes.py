"""How large runs are, without reading them."""

from collections.abc import Iterable

from sqlalchemy import func, select
from zstandard import ZstdError, frame_content_size

from playhead.store.digest import decode_shape
from playhead.store.removal import storable
from playhead.store.runs import Runs
from playhead.store.schema import records, runs

_FRAME_HEADER_BYTES = 18


def size_of(held: Runs, names: Iterable[str]) -> int:
    """Of their lines together. A run that is missing or damaged counts for nothing."""
    named = select(runs.c.pk, runs.c.settled, runs.c.shape).where(
        runs.c.project == held.project, runs.c.name.in_(list(map(storable, names)))
    )
    heads = select(func.substr(records.c.line, 1, _FRAME_HEADER_BYTES))
    size = 0
    with held.database.begin() as connection:
        for pk, is_settled, shape in connection.execute(named).all():
            if is_settled and shape:
                size += decode_shape(shape).size
            else:
                size += sum(
                    map(_line_size, connection.scalars(heads.where(records.c.run_pk == pk)))
                )
    return size


def is_digested(held: Runs, name: str) -> bool:
    named = runs.c.project == held.project, runs.c.name == storable(name)
    with held.database.begin() as connection:
        return bool(connection.scalar(select(runs.c.settled).where(*named)))


def _line_size(head: bytes | None) -> int:
    try:
        return frame_content_size(head or b"")
    except ZstdError:
        return 0
