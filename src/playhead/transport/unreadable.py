"""Traffic that Playhead cannot record: who may pass, and what the run says of it."""

from playhead.model.records import OutsideRequest, Response
from playhead.session.outside import OutsideReply
from playhead.session.upstreams import is_loopback
from playhead.transport.gateway import Gateway
from playhead.transport.http_client import Origin


def is_left_alone(app: Gateway, origin: Origin, is_model: bool) -> bool:
    host = origin.authority().decode()
    if is_model:
        return app.outside.is_bypassed(host)
    return is_loopback(origin.host) or app.outside.passes(host)


def admit_unreadable(
    app: Gateway, origin: Origin, name: str, cause: str, is_model: bool
) -> Response | None:
    """None if it may be passed on, and else the error. The summary calls it `name`."""
    session, host = app.session, origin.authority().decode()
    if is_left_alone(app, origin, is_model):
        return None
    if not session.replay.is_recording:
        if is_model:
            message = f"A model call to {name} was not sent: {cause}."
            return session.turn_away(400, "not_recorded", message)
        with app.deciding:
            # Nothing tells that it only reads.
            asked = OutsideRequest("http", host, "CONNECT", name, writes=True)
            outcome = app.outside.receive(asked)
        if isinstance(outcome, OutsideReply):
            return outcome.response
    session.seen.tunnelled[name] = cause
    return None
