"""Learning the requests that an edited agent sends, and putting them beside the old answers."""

from collections.abc import Iterable, Iterator

from msgspec import structs

from playhead.compare.renaming import Name, Renaming
from playhead.model.records import Record, Request
from playhead.model.tape import ModelStep, Step, Tape
from playhead.model.values import digest, encode, parse
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader, request_body
from playhead.providers.rendering import respond
from playhead.replaying.events import Refuse, Serve
from playhead.runner.agent_run import AgentRun
from playhead.secrets.shown import CredentialFinder
from playhead.session.status import Miss, Status
from playhead.tape_files.files import record_lines
from playhead.tape_tests.changes import RequestChange
from playhead.tape_tests.findings import Edit, acceptable_edit
from playhead.tape_tests.results import Revision, SentRequest


def digest_of(tape: Tape) -> str:
    return digest(b"\n".join(record_lines(tape.records))).hex()


class Learner:
    """Answers each edited request from the step that a strict replay would report it against."""

    def __init__(self) -> None:
        self._edits: dict[ModelStep, tuple[Request, Edit, tuple[Name, ...]]] = {}

    def stand_in(self, agent_run: AgentRun, request: Request, refusal: Refuse) -> Serve | Refuse:
        edit = acceptable_edit(agent_run, Miss(request, refusal))
        if edit is None:
            return refusal
        replay, step = agent_run.session.replay, edit.step
        names = tuple(_new_names(replay.renaming, edit, request)) if replay.renaming else ()
        self._edits[step] = request, edit, names
        return Serve(step, replay.next_try(step), matched=False, names=names)

    @property
    def changes(self) -> list[RequestChange]:
        edits = (edit for _, edit, _ in self._edits.values())
        return [*dict.fromkeys(change for edit in edits for change in edit.changes)]

    def stale_steps(self, status: Status) -> int:
        """How many the tape has once it is revised."""
        return sum(step.call.stale or step in self._edits for step in status.served)

    def revision(self, agent_run: AgentRun, status: Status) -> Revision | None:
        if not (self._edits or status.owed):
            return None
        finder = CredentialFinder(agent_run.session.masker)
        for request, _, _ in self._edits.values():
            finder.learn_from_request(request)
        requests = [_to_store(agent_run, *each) for each in self._edits.values()]
        return Revision(digest_of(status.tape), requests, [step.index for step in status.owed])


def _new_names(renaming: Renaming, edit: Edit, request: Request) -> Iterator[Name]:
    """For the volatile values that no earlier request has named, so that answers can use them."""
    settled = [name for name in renaming.names if not name.fleeting]
    olds, news = {name.old for name in settled}, {name.new for name in settled}
    messages = [entry.raw for entry in request.history.entries() if not entry.is_system]
    kinds = {
        each.value: each.kind for each in renaming.volatile.find(request_body(request).decode())
    }
    for new, old in edit.renamed.items():
        if new in kinds and new not in news and old not in olds:
            olds.add(old)
            is_clock = kinds[new] == "time" and not any(new.encode() in raw for raw in messages)
            yield Name(old, new, kinds[new], is_clock and request.envelope.api.conversational)


def _to_store(
    agent_run: AgentRun, request: Request, edit: Edit, own_names: Iterable[Name]
) -> SentRequest:
    """Its volatile values go by their recorded names, as they do in the rest of the tape."""
    session, envelope, body = agent_run.session, request.envelope, request_body(request)
    if renaming := session.replay.renaming:
        names = [*(name for name in renaming.names if not name.fleeting), *own_names]
        back = Renaming(renaming.volatile).draft(Name(n.new, n.old, n.kind) for n in names)
        fields = parse(body, exact=True)
        body = encode({n: v if n == "model" else back.apply(v) for n, v in fields.items()})
    path, body = session.masker.mask_text(envelope.path), session.masker.mask_json(body)
    key = session.reader.read(envelope.upstream, envelope.method, path, body).key()
    changes = [change.key for change in edit.changes]
    return SentRequest(edit.step.index, path, body.decode(), key.hex(), changes)


def revised(tape: Tape, revision: Revision, parse_cache: ParseCache) -> Tape:
    reader, changed = RequestReader(parse_cache), dict[Record, Record]()
    for sent in revision.requests:
        step = tape.steps[sent.step]
        assert isinstance(step, ModelStep)
        old = step.request.envelope
        request = reader.read(old.upstream, old.method, sent.path, sent.body.encode())
        for call in (*step.attempts, step.call):
            # A stored answer is read as a stream or as a whole, by what its request asks for.
            response = call.response if call.trace else respond(Serve(step, call), request.envelope)
            changed[call] = structs.replace(
                call, request=request, response=response, stale=call is step.call
            )
    dropped = {record for index in revision.dropped for record in _records_of(tape.steps[index])}
    return Tape(tape.info, [changed.get(r, r) for r in tape.records if r not in dropped])


def _records_of(step: Step) -> list[Record]:
    if isinstance(step, ModelStep):
        outside = (call for tool in step.tools if not tool.run for call in tool.outside)
        return [*step.attempts, step.call, *outside]
    return [step.run, *step.outside] if step.run else []
