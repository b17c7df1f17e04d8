"""Request rates, counted in the store so that they hold over all servers together.

A bucket holds a minute's requests and refills evenly. Its whole state is the time at which it
will be full again.
"""

import math
import time
from collections.abc import Mapping

from sqlalchemy import select, text

from playhead.model.errors import ApiError
from playhead.store.database import Database
from playhead.store.schema import rates

_MINUTE_NS = 60 * 10**9
_TAKE = text(
    "INSERT INTO rates (bucket, full_at_ns) VALUES (:bucket, :fresh) ON CONFLICT (bucket) DO UPDATE"
    " SET full_at_ns = CASE WHEN rates.full_at_ns < :now THEN :fresh ELSE rates.full_at_ns + :cost"
    " END WHERE rates.full_at_ns <= :latest"
)


def take_request(database: Database, per_minute: Mapping[str, int]) -> None:
    """Count one request against each bucket, or against none if any is empty."""
    now = time.time_ns()
    waits: dict[str, int] = {}
    with database.begin() as connection:
        if not database.is_sqlite:
            # A count that a crash loses is not worth a wait for the disk.
            connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
        for bucket, limit in per_minute.items():
            cost = _MINUTE_NS // limit
            latest = now + _MINUTE_NS - cost
            values = {
                "bucket": bucket,
                "now": now,
                "cost": cost,
                "fresh": now + cost,
                "latest": latest,
            }
            if not connection.execute(_TAKE, values).rowcount:
                full_at = connection.execute(
                    select(rates.c.full_at_ns).where(rates.c.bucket == bucket)
                ).scalar_one()
                waits[bucket] = max(math.ceil((full_at - latest) / 1e9), 1)
        if waits:
            bucket = max(waits, key=waits.__getitem__)
            message = (
                f"The {bucket} may make {per_minute[bucket]:,} requests a minute. Try again in"
                f" {waits[bucket]} s."
            )
            raise ApiError(429, "rate_limit", message, waits[bucket])
