"""The typed client of a Playhead server."""

import os
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from playhead.api import bodies as api
from playhead.api.retention import MOST_REMOVED, NewRemoval, Removal, RetentionSetting
from playhead.model.errors import ApiError, PlayheadError, UsageError
from playhead.model.runs import DirectCall, Outcome, Summary, TrialVerdict
from playhead.model.values import Json, JsonObject, encode
from playhead.session.tool_routes import ToolAnswer
from playhead.session.upstreams import check_url, is_loopback
from playhead.views.blame import Curve
from playhead.views.diffs import Diff, Forks
from playhead.views.runs import TapeView
from playhead.views.summary import Page
from playhead.views.tries import TryResult

T = TypeVar("T")

_TIMEOUT = httpx2.Timeout(600, connect=10)
_UPLOAD_TIMEOUT = httpx2.Timeout(5)
_LONGEST_WAITS_S = {"rate_limit": 10, "RATE_LIMITED": 10, "server_busy": 600}
_PLAYGROUND = "/api/v1/playground/replay"
_OVERRIDES = {
    "system_prompt": "systemPrompt",
    "system_prompts": "systemPrompts",
    "max_tokens": "maxTokens",
    "allow_hosted_tools": "allowHostedTools",
}


class _Success(msgspec.Struct):
    data: TryResult


class Client:
    """Raises ApiError for an error reply. Waits out a short rate limit, or a busy server."""

    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        self.url = (url or os.environ.get("PLAYHEAD_URL", "")).strip().rstrip("/")
        self._key = (key or os.environ.get("PLAYHEAD_API_KEY", "")).strip()
        check_url("PLAYHEAD_URL", self.url)
        if not self._key or not self._key.isascii() or not self._key.isprintable():
            raise UsageError(
                "PLAYHEAD_API_KEY must hold a project key to use the server at PLAYHEAD_URL. Its "
                "operator makes one with `playhead keys create`."
            )
        address = httpx2.URL(self.url)
        self._http = httpx2.Client(
            headers={"authorization": f"Bearer {self._key}"},
            trust_env=not is_loopback(address.host),
            # A context that trusts nobody spares loading the trust store.
            verify=address.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def create_replay(
        self,
        run: str,
        *,
        mode: api.Mode = "strict",
        ignore: Iterable[str] = (),
        edits: Iterable[Mapping[str, Json]] = (),
        live_after: int | None = None,
        live: bool = False,
        model: str | None = None,
        system: str | None = None,
        save: bool = False,
        name: str | None = None,
        volatile: Iterable[api.VolatileKind] = (),
        results: api.Results = "strict",
    ) -> api.ReplayMade:
        try:
            changes = msgspec.convert(list(edits), list[api.Edit])
        except msgspec.ValidationError as error:
            raise UsageError(
                f"An edit has `step`, and `response` or `tool_result`. {error}."
            ) from error
        body = api.NewReplay(
            run,
            mode,
            list(ignore),
            changes,
            live_after,
            live,
            model,
            system,
            save,
            name,
            list(volatile),
            results,
        )
        return self._call(api.ReplayMade, "POST", "/v1/replays", body)

    def create_recording(self, run: str | None = None) -> api.RecordingMade:
        return self._call(api.RecordingMade, "POST", "/v1/recordings", api.NewRecording(run))

    def replay_status(self, replay_id: str) -> api.ReplayStatus:
        return self._call(api.ReplayStatus, "GET", _path("replays", replay_id))

    def delete_replay(self, replay_id: str) -> None:
        self._send("DELETE", _path("replays", replay_id))

    def next_tool(self, replay_id: str, tool: str | None = None) -> ToolAnswer:
        return self._call(
            ToolAnswer, "POST", _path("replays", replay_id, "tools", "next"), {"tool": tool}
        )

    def rewrite(self, replay_id: str, path: str, body: JsonObject) -> JsonObject:
        return self._call(
            dict[str, Any], "POST", _path("replays", replay_id, "rewrite"), api.Rewrite(path, body)
        )

    def add_live_call(self, replay_id: str, call: api.LiveCall) -> None:
        self._send("POST", _path("replays", replay_id, "calls"), encode(call))

    def attachment(self, replay_id: str) -> api.Attachment:
        return self._call(api.Attachment, "GET", _path("replays", replay_id, "attachment"))

    def export_replayed(self, replay_id: str) -> bytes:
        """The run as the replay has it, as a tape file."""
        return self._send("GET", _path("replays", replay_id, "export")).content

    def ask_outside(self, replay_id: str, asked: api.OutsideAsked) -> api.OutsideAnswer:
        return self._call(api.OutsideAnswer, "POST", _path("replays", replay_id, "outside"), asked)

    def add_outside(self, replay_id: str, done: api.OutsideDone) -> None:
        self._send("POST", _path("replays", replay_id, "outside", "done"), encode(done))

    def news(self, replay_id: str, known: int) -> api.News:
        return self._call(api.News, "GET", _path("replays", replay_id, "news"), known=known)

    def runs(
        self,
        q: str = "",
        *,
        outcome: Outcome | None = None,
        model: str | None = None,
        golden: bool | None = None,
        trace_ids: Sequence[str] = (),
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page:
        kept = {"q": q or None, "outcome": outcome, "model": model, "golden": golden}
        kept["trace_id"] = ",".join(trace_ids) or None
        return self._call(Page, "GET", "/v1/runs", **kept, limit=limit, cursor=cursor)

    def all_runs(self, q: str = "", *, outcome: Outcome | None = None) -> Iterator[Summary]:
        cursor = None
        while True:
            page = self.runs(q, outcome=outcome, limit=1000, cursor=cursor)
            yield from page.runs
            if (cursor := page.next_cursor) is None:
                return

    def tape(self, run: str) -> TapeView:
        """With the steps of every page."""
        tape = self._call(TapeView, "GET", _path("tapes", run))
        while tape.next_cursor is not None:
            page = self._call(TapeView, "GET", _path("tapes", run), cursor=tape.next_cursor)
            tape.steps += page.steps
            tape.next_cursor = page.next_cursor
        return tape

    def export_run(self, run: str) -> bytes:
        """The run as a tape file."""
        return self._send("GET", _path("runs", run, "export")).content

    def import_run(self, tape_file: bytes) -> Summary:
        """A tape whose outcome is `unknown` stays open for `add_steps`."""
        return self._read(Summary, self._send("POST", "/v1/runs", tape_file))

    def add_steps(
        self, run: str, lines: bytes, *, summarise: bool = True, trace_id: str | None = None
    ) -> Summary | None:
        """`lines` continue the tape file that the run began with."""
        query = {"summary": None if summarise else "false", "trace_id": trace_id}
        # An agent may be waiting for this upload to get its answer.
        timeout = _TIMEOUT if summarise else _UPLOAD_TIMEOUT
        reply = self._send("POST", _path("runs", run, "steps"), lines, timeout, **query)
        return self._read(Summary, reply) if summarise else None

    def end_run(
        self,
        run: str,
        outcome: Outcome,
        *,
        keys: Iterable[str] = (),
        discard_if_empty: bool = False,
        verdict: TrialVerdict | None = None,
        stopped: str | None = None,
        direct_calls: Iterable[DirectCall] = (),
        privileged: Iterable[str] = (),
        trace_id: str | None = None,
    ) -> Summary:
        watched = tuple(direct_calls), tuple(privileged)
        return self._call(
            Summary,
            "POST",
            _path("runs", run, "end"),
            api.End(outcome, list(keys), discard_if_empty, verdict, stopped, *watched),
            trace_id=trace_id,
        )

    def replace_run(self, run: str, tape_file: bytes) -> Summary:
        """The tape must have the run's id and trace id."""
        return self._read(Summary, self._send("PUT", _path("runs", run), tape_file))

    def goldens(self) -> list[Summary]:
        return self._call(api.Goldens, "GET", "/v1/goldens").runs

    def add_golden(self, run: str) -> list[Summary]:
        return self._call(api.Goldens, "PUT", _path("goldens", run)).runs

    def remove_golden(self, run: str) -> list[Summary]:
        return self._call(api.Goldens, "DELETE", _path("goldens", run)).runs

    def delete_run(self, run: str) -> None:
        self._send("DELETE", _path("runs", run))

    def old_runs(self, age_s: int, *, cursor: str | None = None) -> Page:
        """Those that have gained nothing for that long, but for golden ones and those in use."""
        query = {"older_than_seconds": age_s, "limit": MOST_REMOVED, "cursor": cursor}
        return self._call(Page, "GET", "/v1/old-runs", **query)

    def remove_old_runs(self, age_s: int, names: Sequence[str]) -> list[str]:
        """Removes and returns those of `names` that `old_runs` would still list."""
        gone: list[str] = []
        for at in range(0, len(names), MOST_REMOVED):
            body = NewRemoval(age_s, list(names[at : at + MOST_REMOVED]))
            gone += self._call(Removal, "POST", "/v1/removals", body).runs
        return gone

    def retention(self) -> int | None:
        return self._call(RetentionSetting, "GET", "/v1/retention").seconds

    def set_retention(self, age_s: int | None) -> None:
        self._send("PUT", "/v1/retention", encode(RetentionSetting(age_s)))

    def diff(
        self,
        a: str,
        b: str,
        *,
        ignore: Iterable[str] = (),
        volatile: Iterable[api.VolatileKind] = (),
    ) -> Diff:
        rules = {"ignore": list(ignore), "volatile": list(volatile)}
        return self._call(Diff, "GET", "/v1/diff", a=a, b=b, **rules)

    def forks(self, run: str) -> Forks:
        return self._call(Forks, "GET", "/v1/forks", run=run)

    def trials(self, trace_id: str) -> api.Trials:
        return self._call(api.Trials, "GET", "/v1/trials", trace_id=trace_id)

    def blame(self, run: str) -> Curve:
        """What the trials of the run's latest `playhead blame` say."""
        return self._call(Curve, "GET", "/v1/blame", run=run)

    def erase(
        self, *, run: str | None = None, trace_id: str | None = None, project: bool = False
    ) -> api.Erasure:
        """Erase one subject, and all that descends from it."""
        if (run is not None) + (trace_id is not None) + project != 1:
            raise UsageError("Give exactly one of run, trace_id and project.")
        subject = (
            api.SessionSubject(run)
            if run is not None
            else api.TraceSubject(trace_id)
            if trace_id is not None
            else api.ProjectSubject()
        )
        return self._call(api.Erasure, "POST", "/v1/erasures", api.NewErasure(subject))

    def try_run(self, trace_id: str, **overrides: Json) -> TryResult:
        """The playground. Its own overrides may be spelt as `max_tokens` or `maxTokens`."""
        body = {
            "traceId": trace_id,
            "overrides": {_OVERRIDES.get(n, n): v for n, v in overrides.items()},
        }
        return self._call(_Success, "POST", _PLAYGROUND, body).data

    def _call(
        self, shape: type[T], method: str, path: str, body: object = None, **query: Json
    ) -> T:
        return self._read(
            shape, self._send(method, path, None if body is None else encode(body), **query)
        )

    def _read(self, shape: type[T], reply: httpx2.Response) -> T:
        try:
            return msgspec.json.decode(reply.content, type=shape)
        except msgspec.DecodeError as error:
            raise self._not_playhead(f"an answer that cannot be read ({error})") from error

    def _send(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        timeout: Any = _TIMEOUT,
        **query: Json,
    ) -> httpx2.Response:
        given = {name: value for name, value in query.items() if value is not None}
        began = time.monotonic()
        while True:
            try:
                reply = self._http.request(
                    method, self.url + path, content=body, params=given, timeout=timeout
                )
            except httpx2.HTTPError as error:
                raise PlayheadError(
                    f"Cannot reach the server at {httpx2.URL(self.url).netloc.decode()}:"
                    f" {error or type(error).__name__}. Check PLAYHEAD_URL, or unset it to use the"
                    " local store."
                ) from error
            if reply.is_success:
                return reply
            refusal = self._refusal(reply)
            wait = refusal.retry_after or 0
            if time.monotonic() + wait >= began + _LONGEST_WAITS_S.get(refusal.type, 0):
                raise refusal
            time.sleep(wait)

    def _refusal(self, reply: httpx2.Response) -> ApiError:
        try:
            body = reply.json()
            # A provider's error has the same fields, but neither of these at the top.
            is_ours = body.get("type") == "error" or body.get("success") is False
            error = body["error"] if is_ours else {}
            kind, message = error.get("type") or error["code"], error["message"]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._not_playhead(f"HTTP {reply.status_code}") from None
        wait = reply.headers.get("retry-after", "")
        return ApiError(
            reply.status_code,
            kind,
            message.removeprefix(f"{kind}: "),
            int(wait) if wait.isdecimal() else None,
        )

    def _not_playhead(self, what: str) -> PlayheadError:
        host = httpx2.URL(self.url).netloc.decode()
        return PlayheadError(
            f"{host} gave {what}. Check that PLAYHEAD_URL is a Playhead server, and that it is up."
        )


def _path(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="", errors="replace") for segment in segments)
