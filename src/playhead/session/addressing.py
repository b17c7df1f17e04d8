"""Gives a live call, once it is rewritten, its provider and its credentials."""

from collections.abc import Mapping

from playhead.model.errors import UsageError
from playhead.providers.routes import route
from playhead.session.accounts import Account, json_headers, signed_again
from playhead.session.fork_rewriter import Rewritten
from playhead.session.routing import Incoming


def addressed(
    incoming: Incoming,
    outgoing: Rewritten,
    accounts: Mapping[str, Account],
    environment: Mapping[str, str],
    is_changed: bool,
) -> Incoming:
    """With `is_changed`, `incoming` is no longer what the agent signed. May raise UsageError."""
    if other := outgoing.provider:
        if (account := accounts.get(other)) is None:
            raise UsageError(f"The fork's model is one of {other}, which has no key here.")
        headers = json_headers(route("POST", outgoing.path).dialect.prompts.HEADERS)
        incoming = incoming._replace(upstream=account.upstream, headers=headers, account=account)
    call = incoming.method, outgoing.path, incoming.headers, outgoing.body
    if incoming.account:
        return incoming._replace(headers=incoming.account.authenticated(*call))
    is_changed = is_changed or outgoing.path != incoming.path or outgoing.body != incoming.body
    headers = signed_again(incoming.upstream, *call, environment, is_changed)
    return incoming if headers is incoming.headers else incoming._replace(headers=headers)
