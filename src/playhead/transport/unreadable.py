"""Traffic that Playhead cannot record: who may pass, and what the run says of it."""

from contextlib import suppress
from urllib.parse import urlsplit

from playhead.model.records import OutsideRequest, Response
from playhead.session.outside import OutsideReply
from playhead.session.refusals import option_text
from playhead.session.upstreams import stays_here
from playhead.transport.browsers import is_browsers_own_host
from playhead.transport.callers import Caller
from playhead.transport.gateway import Gateway
from playhead.transport.http_client import Origin
from playhead.transport.telemetry import is_telemetry


def is_left_alone(app: Gateway, origin: Origin, is_model: bool) -> bool:
    host = origin.authority().decode()
    if is_model:
        return app.outside.is_bypassed(host)
    return stays_here(origin.host) or app.outside.passes(host)


def note_turned_away(app: Gateway, method: str, target: str, caller: Caller) -> None:
    """Of a 407, which the agent may take for the host's answer. A stranger cannot fail a run."""
    session, host = app.session, "a host"
    with suppress(ValueError):
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if is_telemetry(method, url) or is_browsers_own_host(url.hostname or ""):
            return
        host = url.hostname or host
    # A browser that exits leaves such tunnels, through which it has sent nothing.
    if app.outside.is_between_blocks or (caller.has_hung_up and method == "CONNECT"):
        return
    name = session.masker.mask_text(f"{host} by {caller.program}" if caller.program else host)
    # Its sender chose this text, and a terminal will show it.
    name = "".join(filter(str.isprintable, name[:200]))
    cause = "the proxy answered 407, since their sender is not known as a part of this run"
    if caller.is_descendant and not caller.token:
        message = f"The calls to {name} were not sent: {cause}. Start that program inside the run."
        session.seen.problems[message] = None
    else:
        session.seen.tunnelled[name] = cause


def admit_older(
    app: Gateway,
    target: str,
    name: str,
    is_model: bool,
    cause: str = "it was connected before the block or the test began. Connect inside that",
) -> str | None:
    """For a connection that the session does not carry. None if it may be used, else why not."""
    session = app.session
    if app.outside.is_bypassed(target) if is_model else app.outside.passes(target):
        return None
    name = session.masker.mask_text(name)
    if session.replay.is_recording:
        # A hook that has let its client go alone has given the better cause.
        session.seen.tunnelled.setdefault(name, cause)
        return None
    bypass = option_text(session.shell, "bypass", target)
    message = f"A call to {name} was not sent: {cause} and record again, or use {bypass}."
    session.seen.problems[message] = None
    return message


def admit_unreadable(
    app: Gateway, origin: Origin, name: str, cause: str, is_model: bool
) -> Response | None:
    """None if it may be passed on, and else the error. The summary calls it `name`."""
    session, host = app.session, origin.authority().decode()
    if is_left_alone(app, origin, is_model):
        return None
    # No cap could count it.
    if is_model and (session.meter or not session.replay.is_recording):
        message = f"A model call to {name} was not sent: {cause}."
        return session.turn_away(400, "not_recorded", message)
    if not session.replay.is_recording:
        with app.deciding:
            # Nothing tells that it only reads.
            asked = OutsideRequest("http", host, "CONNECT", name, writes=True)
            outcome = app.outside.receive(asked)
        if isinstance(outcome, OutsideReply):
            return outcome.response
    session.seen.tunnelled[name] = cause
    return None
