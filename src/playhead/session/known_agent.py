"""What a session makes of the traffic of a coding agent that has a profile."""

import re
from collections.abc import Mapping
from urllib.parse import SplitResult

from playhead.model.files import AgentInfo, Memory
from playhead.profiles.loading import Profile
from playhead.profiles.memory import named_in
from playhead.session.refusals import Explanation
from playhead.session.routing import Headers


class KnownAgent:
    def __init__(self, profile: Profile, recorded: AgentInfo | None) -> None:
        self.profile, self._recorded = profile, recorded
        self.version = ""
        """From its first model call, since asking the program would delay the start."""
        self.memory: Memory | None = None
        """In a recording, as it was before any tool could write to it."""

    def note(self, headers: Headers, body: bytes) -> None:
        if (kept := self.profile.project_memory) and not (self.memory or self._recorded):
            self.memory = named_in(body, kept)
        if not self.version:
            sender = dict(headers).get(b"user-agent", b"").decode("latin-1")
            found = re.search(self.profile.user_agent, sender)
            self.version = found[1][:40] if found else ""

    def is_sender(self, headers: Mapping[str, str]) -> bool:
        """Else a command that it has run sent the request."""
        return re.search(self.profile.user_agent, headers.get("user-agent", "")) is not None

    def is_background(self, url: SplitResult, headers: Mapping[str, str]) -> bool:
        request = f"{url.hostname}{url.path or '/'} {headers.get('user-agent', '')}"
        return any(re.match(pattern, request) for pattern in self.profile.background)

    def with_version(self, refusal: Explanation) -> Explanation:
        old, new = self._recorded.version if self._recorded else "", self.version
        if not old or not new or old == new:
            return refusal
        cause = (
            f"It was recorded with {self.profile.label} {old}, and this is {new}, whose own prompt"
            f" or tools may differ. Use {old} to replay it."
        )
        return refusal._replace(advice=f"{cause} {refusal.advice}")
