"""Creating a replay, a fork or a recording: the checks, and the row that any server can serve."""

import secrets
import time

import msgspec
from msgspec import structs

from playhead.api import bodies as api
from playhead.model.errors import ApiError, UsageError
from playhead.model.names import DEFAULT_PROJECT
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.model.values import encode
from playhead.replaying.edits import check_edit_count
from playhead.secrets.masker import Masker
from playhead.server.access import require
from playhead.server.settings import ServerSettings
from playhead.server.tapes import TapeCache, shape_of
from playhead.session.fork_rewriter import Overrides, other_providers
from playhead.session.forks import edit_of
from playhead.session.spec import RunSpec
from playhead.store.digest import Shape
from playhead.store.keys import Key
from playhead.store.replays import ReplayRow, Replays
from playhead.store.runs import Runs
from playhead.traces import spans

# What a process spends on each step: once for the tape's parsed form, and once for each replay.
_TAPE_BYTES_PER_STEP = 1024
_REPLAY_BYTES_PER_STEP = 256


class HostedSpec(RunSpec, frozen=True, kw_only=True):
    """With what another server process needs to open the same session."""

    reads: RunInfo | None = None
    """None for a recording."""
    shape: Shape | None = None
    forwards: bool = False
    """The server itself calls the provider."""
    kept: bool = False
    """`writes` is a listed run, not a draft."""


_decode_new_replay = msgspec.json.Decoder(api.NewReplay).decode
decode_spec = msgspec.json.Decoder(HostedSpec).decode


class Definitions:
    def __init__(self, settings: ServerSettings, replays: Replays, tapes: TapeCache) -> None:
        self._settings = settings
        self._replays = replays
        self._tapes = tapes

    def recording(self, runs: Runs, key: Key, asked: api.NewRecording) -> api.RecordingMade:
        self._check_has_provider(runs.project)
        spec = HostedSpec(forwards=True, kept=True).recording(asked.run)
        row, info = self._insert(runs, key, spec), spec.writes
        assert info is not None
        urls = api.BaseUrls.of(row.id)
        return api.RecordingMade(row.id, info.run, row.expires_ns, urls, info.trace_id)

    def replay(
        self, runs: Runs, key: Key, asked: api.NewReplay, masker: Masker | None = None
    ) -> api.ReplayMade:
        # A fork's edits and overrides are stored with it.
        masker = Masker(self._settings.provider_keys(runs.project)) if masker is None else masker
        if (masked := masker.mask_json(given := encode(asked))) != given:
            asked = structs.replace(_decode_new_replay(masked), run=asked.run)
        if asked.live:
            require(key, "full")
        found = runs.find(asked.run)
        _check_options(asked)
        shape = shape_of(runs, found)
        summary = found.summary or runs.find(asked.run).summary
        spec = HostedSpec(
            reads=found.info,
            shape=shape,
            mode=asked.mode,
            ignore=tuple(asked.ignore),
            volatile=tuple(asked.volatile),
            results=asked.results,
        )
        fork = None
        if asked.is_fork:
            tape = self._tapes.get(runs, found.pk, found.info, shape).tape
            spec, fork = self._forked(spec, tape, key, asked)
        row = self._insert(runs, key, spec, found.pk)
        return api.ReplayMade(
            row.id,
            found.info.run,
            asked.mode,
            shape.steps,
            shape.llm_steps,
            row.expires_ns,
            shape.unreadable_tool_steps,
            api.BaseUrls.of(row.id),
            fork.id if fork else None,
            fork,
            shape.gaps,
            holds_writes=found.info.holds_writes,
            must_attach=bool(found.info.workspace or (summary and summary.outside_calls)),
        )

    def _forked(
        self, spec: HostedSpec, tape: Tape, key: Key, asked: api.NewReplay
    ) -> tuple[HostedSpec, api.ForkMade]:
        edits = [edit_of(edit.step, edit.response, edit.tool_result) for edit in asked.edits]
        overrides = Overrides(asked.model, asked.system)
        spec = spec.forked(tape, edits, asked.live_after, overrides, asked.name)
        origin, info = spec.fork, spec.writes
        assert origin is not None
        assert info is not None
        if asked.live:
            self._check_has_provider(key.project)
        for provider in other_providers(tape, asked.model):
            if not asked.live:
                raise UsageError(
                    f"`model` is one of {provider}, and only the server can translate calls for"
                    ' it. Add "live": true.'
                )
            if provider not in self._settings.accounts[key.project]:
                raise provider_missing(key.project, provider)
        kept = asked.live or ((asked.save or asked.name is not None) and key.scope == "full")
        info = structs.replace(
            info,
            run=info.run if kept else f"draft of {origin.id}",
            upstreams=tape.info.upstreams,
            keys=tape.info.keys,
        )
        spec = structs.replace(spec, forwards=asked.live, writes=info, kept=kept)
        last = len(tape.steps) if asked.live_after is None else asked.live_after
        attributes: dict[str, str | int] = {
            spans.FORK_ID: origin.id,
            spans.FORK_PARENT: origin.parent,
            spans.FORK_PARENT_TRACE_ID: tape.info.trace_id,
            spans.FORK_STEP: origin.step,
            spans.FORK_REPLAYED_CALLS: sum(step.index <= last for step in tape.model_steps),
        }
        return spec, api.ForkMade(
            origin.id,
            origin.parent,
            origin.step,
            asked.edits,
            asked.live_after,
            attributes,
            info.run if kept else None,
            info.trace_id if kept else None,
        )

    def _insert(
        self, runs: Runs, key: Key, spec: HostedSpec, reads_pk: int | None = None
    ) -> ReplayRow:
        encoded, shape = encode(spec), spec.shape
        steps, size = (shape.steps, shape.size) if shape else (0, 0)
        # A fork copies what it replays.
        own_bytes = len(encoded) + steps * _REPLAY_BYTES_PER_STEP + (size if spec.writes else 0)
        expires_ns = time.time_ns() + self._settings.limits.replay_seconds * 10**9
        with runs.database.alone() as connection:
            written = spec.writes
            writes_pk = runs.insert(connection, written, draft=not spec.kept) if written else None
            row = ReplayRow(
                f"rp_{secrets.token_hex(12)}",
                runs.project,
                "live",
                expires_ns,
                reads_pk,
                writes_pk,
                size + steps * _TAPE_BYTES_PER_STEP,
                own_bytes,
                encoded,
                key.id,
            )
            self._replays.insert(connection, row)
        return row

    def _check_has_provider(self, project: str) -> None:
        if not self._settings.accounts.get(project):
            raise provider_missing(project, "any provider")


def provider_missing(project: str, provider: str) -> ApiError:
    where = "the server's environment" if project == DEFAULT_PROJECT else "PLAYHEAD_PROVIDERS"
    message = (
        f"The project {project} cannot call {provider}. The server's operator can add one in"
        f" {where}."
    )
    return ApiError(400, "provider_not_configured", message)


def _check_options(asked: api.NewReplay) -> None:
    check_edit_count(asked.edits)
    if asked.live and asked.live_after is None:
        raise UsageError('"live": true needs `live_after`, the last step to replay; -1 for none.')
    if not asked.is_fork and (asked.save or asked.name or asked.model or asked.system is not None):
        raise UsageError(
            "`save`, `name`, `model` and `system` are for a fork. Add `edits` or `live_after`."
        )
