"""Which calls are tries of one request."""

from collections import defaultdict, deque
from typing import Any, assert_never

from playhead.model.records import Call, OutsideCall, Record, Snapshot, ToolRun

_MOST_WAITING = 1024


def waiting_list() -> deque[Any]:
    """Bounded, because each new record searches it. The oldest entry is dropped."""
    return deque(maxlen=_MOST_WAITING)


def group_tries(records: list[Record]) -> list[list[Call] | ToolRun]:
    """Put each failed call together with the calls that sent its request again."""
    groups: list[list[Call] | ToolRun] = []
    failed: defaultdict[bytes, deque[list[Call]]] = defaultdict(waiting_list)
    for record in records:
        match record:
            case ToolRun():
                groups.append(record)
                continue
            case OutsideCall() | Snapshot():
                continue
            case Call():
                pass
            case _:
                assert_never(record)
        for tries in failed.get(record.request.key(), ()) if failed else ():
            if _is_resend(tries[-1], record):
                failed[record.request.key()].remove(tries)
                tries.append(record)
                break
        else:
            tries = [record]
            groups.append(tries)
        if record.response.retryable or record.response.cut:
            failed[record.request.key()].append(tries)
    return groups


def _is_resend(failed: Call, call: Call) -> bool:
    # The gateway may learn that a client gave up only after its retry has arrived.
    return call.retry or (failed.response.retryable and failed.end_us <= call.start_us)
