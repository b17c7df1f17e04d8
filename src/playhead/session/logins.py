"""Keeps a fork's live calls from carrying the markers that a replayed login gave the agent."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import structs

from playhead.model.records import OutsideCall, OutsideRequest, Response
from playhead.model.tape import ModelStep, Step, ToolStep
from playhead.model.values import encode
from playhead.secrets.fields import hidden_fields, is_password_field
from playhead.secrets.markers import FOUND, MARKERS, Marker, field_of
from playhead.secrets.outside import STAND_IN, hidden_response
from playhead.secrets.same_place import BODY, HEADER, Place, link_around, texts_by_place, value_in
from playhead.secrets.sent_markers import HELD, Outgoing, filled, markers_in
from playhead.session.refusals import allowing_text, option_text
from playhead.session.session import Session

SendAgain: TypeAlias = Callable[[Outgoing], Awaitable[Response]]
"""Sends a request for Playhead itself. Raises OSError or ValueError if no answer comes."""

_PATIENCE_S = 60
_LOGIN_PATH = re.compile(
    r"(?<![a-z])(log[-_]?(in|on|out)|sign[-_]?(in|on)|o?auth(enticate|n)?|sessions?|tokens?|callback)"
    r"(?![a-z])[^/]*/?$",
    re.IGNORECASE,
)
# These have a password or such a name too, but a second one is another account or payment.
_MAKES_SOMETHING = re.compile(
    r"(?<![a-z])(regist|sign[-_]?up|create|reset|change|checkout|pay|billing|(user|account)s?/?$)",
    re.IGNORECASE,
)


class Made(NamedTuple):
    """An outside call as the agent made it in this run."""

    asked: OutsideRequest
    outgoing: Outgoing
    send_again: SendAgain


class NoCredential(Exception):
    """Its text names the login and the way out."""


@dataclass(eq=False)
class _Login:
    """A call whose answer, from the tape, had markers."""

    made: Made
    recorded: OutsideCall
    needs: dict[str, "_Issue | None"]
    """The markers that it carried itself."""
    answer: asyncio.Future[dict[Place, str]] | None = None


class _Issue(NamedTuple):
    """Where the agent got a marker."""

    login: _Login
    place: Place
    text: str
    held: str
    earlier: "_Issue | None" = None
    """For a session that the agent had before its login, which may keep it."""

    @property
    def is_beside_answer(self) -> bool:
        """As a cookie is, which a service may set anew with any answer."""
        return self.place[0] != BODY and self.place != (HEADER, "location")


class Logins:
    def __init__(self, session: Session, is_allowed: Callable[[OutsideRequest], bool]) -> None:
        self._session, self._is_allowed = session, is_allowed
        self._issues: dict[str, _Issue] = {}
        self._values: dict[str, str] = {}
        self._links: dict[object, str] = {}
        self._stand_ins = count(1)

    def note(self, made: Made, recorded: OutsideCall, response: Response) -> Response:
        """Takes an answer from the tape, and returns what to give the agent."""
        if not self._session.spec.is_live:
            return response
        # The stand-ins of short cookies are all alike, and each needs a value of its own.
        headers = {
            name: re.sub(STAND_IN, lambda _: f"{STAND_IN}-{next(self._stand_ins)}", value)
            for name, value in response.headers.items()
        }
        response = structs.replace(response, headers=headers)
        needs = {held: self._issues.get(held) for held in markers_in(made.outgoing)}
        login = _Login(made, recorded, needs)
        carried = {each.place: each for each in needs.values() if each and each.is_beside_answer}
        if made.asked.writes and _is_named_login(made.asked) and _has_password(made.asked):
            for held, issue in needs.items():
                if issue and issue.is_beside_answer:
                    self._issues[held] = issue._replace(login=login, earlier=issue)
        if b"playhead-" not in response.body and "playhead-" not in str(headers):
            return response
        for place, text in texts_by_place(response).items():
            # A cookie that only takes the place of another goes back to the same login.
            earlier = carried.get(place)
            is_login = earlier is None or _takes_over(made.asked, earlier.login.made.asked)
            for held in HELD.findall(text):
                issue = _Issue(login, place, text, held, earlier)
                self._issues.setdefault(held, issue if is_login or not earlier else earlier)
        return response

    def are_needed_by(self, outgoing: Outgoing) -> bool:
        """It has markers."""
        return not self._session.replay.is_recording and bool(markers_in(outgoing))

    async def renew(self, made: Made) -> None:
        """Gets a value for each marker of a call that is to go live. Raises NoCredential."""
        needs = {held: self._issues.get(held) for held in markers_in(made.outgoing)}
        # No login is sent for a call that is withheld anyway.
        self._check(made, needs)
        for held, issue in needs.items():
            self._values[held] = await self._value(held, issue, made)

    def filled(self, outgoing: Outgoing) -> Outgoing:
        """With the values that `renew` has got."""
        if self._session.replay.is_recording:
            return outgoing
        if self._links:
            outgoing = outgoing._replace(url=self._links.get(_link(outgoing.url), outgoing.url))
        return filled(outgoing, self._values.get)

    def _known(self, held: str) -> str | None:
        """A secret that the agent has sent itself needs no login."""
        is_marker = MARKERS.fullmatch(held)
        return self._session.masker.given_back(Marker.read(held)) if is_marker else None

    def _check(self, made: Made, needs: dict[str, _Issue | None]) -> None:
        for held, issue in needs.items():
            if issue is None:
                if made.outgoing.is_signed or not self._known(held):
                    raise NoCredential(self._without_login(held))
                continue
            login, asked = issue.login, issue.login.made.asked
            if made.outgoing.is_signed:
                raise self._lacking(login, "The agent has signed the call, so it cannot be changed")
            if asked.writes and not _may_be_login(asked):
                raise self._lacking(login, "That is a write and no login, so it is not sent again")
            if asked.writes and not self._is_allowed(asked):
                raise NoCredential(
                    f"{self._cause(login)} That request counts as a write. To let Playhead send it"
                    f" again for a fresh one, {self._allowing(asked)}."
                )
            if login.answer is None:
                self._check(login.made, login.needs)

    async def _value(self, held: str, issue: _Issue | None, made: Made) -> str:
        if issue is None:
            return self._known(held) or ""
        login = issue.login
        login.answer = login.answer or asyncio.ensure_future(self._send(login, made))
        fresh = (await asyncio.shield(login.answer)).get(issue.place)
        if not fresh and issue.earlier:
            return await self._value(held, issue.earlier, made)
        if not (fresh and (value := value_in(fresh, issue.text, issue.held))):
            raise self._lacking(login, "Playhead sent it again, but the answer had none there")
        source = Marker.read(issue.held).source if MARKERS.fullmatch(issue.held) else "cookie"
        self._session.masker.learn_if_new(FOUND + field_of(source), value)
        # A link's signature holds only together with its new date.
        old, new = link_around(issue.held, issue.text), link_around(value, fresh)
        if old and new and urlsplit(old)[:2] == urlsplit(new)[:2]:
            self._links[_link(old)] = new
        return value

    async def _send(self, login: _Login, asking: Made) -> dict[Place, str]:
        masker, (asked, outgoing, send) = self._session.masker, login.made
        values = {held: await self._value(held, each, asking) for held, each in login.needs.items()}
        # An MCP client may connect anew for each call.
        if asked.protocol == asking.asked.protocol == "mcp" and asked.target == asking.asked.target:
            send = asking.send_again
        self._session.seen.sent_again[masker.mask_text(asked.name)] = None
        try:
            async with asyncio.timeout(_PATIENCE_S):
                response = await send(filled(outgoing, values.get))
        except (OSError, ValueError):
            raise self._lacking(login, "Playhead sent it again, but got no answer") from None
        hidden_response(response, masker, asked.address)
        if (response.status or 0) // 100 != (login.recorded.response.status or 0) // 100:
            raise self._lacking(login, f"Playhead sent it again, but got HTTP {response.status}")
        return texts_by_place(response)

    def _cause(self, login: _Login) -> str:
        return _cause(self._session.masker.mask_text(login.made.asked.name))

    def _allowing(self, asked: OutsideRequest) -> str:
        return allowing_text(self._session.shell, asked.scope, self._session.spec.repairs)

    def _lacking(self, login: _Login, why: str) -> NoCredential:
        session, asked = self._session, login.made.asked
        way_out = self._fork_before(session.replay.tape.owners.get(login.recorded))
        if not way_out:
            way_out = f"Record again with {option_text(session.shell, 'bypass', asked.target)}"
        elif asked.writes and not (self._is_allowed(asked) or session.spec.repairs):
            way_out += f", and {self._allowing(asked)}"
        return NoCredential(f"{self._cause(login)} {why}. {way_out}.")

    def _without_login(self, held: str) -> str:
        tape, sought = self._session.replay.tape, held.encode()
        if not MARKERS.fullmatch(held):
            return (
                "A live call was withheld: it carries a marker that the agent has encoded or"
                " changed. Fork before the login that gave it, and allow writes to its host."
            )
        step = next((each for each in tape.steps if sought in _given_by(each)), None)
        giver = f"the tool {step.call.name}" if isinstance(step, ToolStep) else "the model"
        cause = _cause(f"{giver} at step {step.index}" if step else "an earlier step")
        return f"{cause} {self._fork_before(step) or 'Fork before that step'}."

    def _fork_before(self, step: Step | None) -> str:
        if self._session.spec.repairs:
            return "Record the tape anew"
        return f"Fork before it, at step {step.index} or earlier" if step else ""


def _cause(giver: str) -> str:
    return (
        f"A live call was withheld: it needs a credential that {giver} gave, and the tape has only"
        " a marker for that."
    )


def _given_by(step: Step) -> bytes:
    if isinstance(step, ModelStep):
        return step.call.response.body
    return encode(step.run.result) if isinstance(step, ToolStep) and step.run else b""


def _link(url: str) -> object:
    """The same however a client spells it."""
    parts = urlsplit(url)
    return parts.hostname, unquote(parts.path), tuple(sorted(parse_qsl(parts.query, True)))


def _is_named_login(asked: OutsideRequest) -> bool:
    return bool(_LOGIN_PATH.search(urlsplit(asked.address).path))


def _has_password(asked: OutsideRequest) -> bool:
    names: list[str] = []

    def note(name: str, _: object) -> str:
        names.append(name)
        return ""

    hidden_fields([asked.query, asked.body], note)
    return any(map(is_password_field, names))


def _may_be_login(asked: OutsideRequest) -> bool:
    if _MAKES_SOMETHING.search(urlsplit(asked.address).path):
        return False
    return _is_named_login(asked) or _has_password(asked)


def _takes_over(asked: OutsideRequest, earlier: OutsideRequest) -> bool:
    """After a login, a call with a password is more likely to make an account."""
    return _is_named_login(asked) or (
        _has_password(asked) and not (earlier.writes and _may_be_login(earlier))
    )
