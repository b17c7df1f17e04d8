"""The address and token for Playhead's own calls, and a stand-in login for a replay."""

import re
from collections.abc import Mapping
from functools import partial

from playhead.model.values import encode
from playhead.providers.interception import Login, OfflineAgent, first_set
from playhead.providers.provider import bearer

TOKEN = "CLOUDSDK_AUTH_ACCESS_TOKEN"
# A location becomes part of a host's name.
PLACE = r"/projects/([^/]+)/locations/([a-z0-9-]+)(?=/)"
CREDENTIAL_URLS = (
    r"(oauth2|sts)\.googleapis\.com/(v1/)?(oauth)?token|www\.googleapis\.com/oauth2/v4/token"
    r"|iamcredentials\.googleapis\.com/.*:generateAccessToken"
    r"|(metadata\.google\.internal\.?|169\.254\.169\.254)/(computeMetadata/|$)"
)

_URLS = ("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL")
_PROJECTS = ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
_LOCATIONS = ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")


def own_login(environment: Mapping[str, str]) -> Login | None:
    """A recorded path keeps its project and location. A translated one gets the user's."""
    url, project, location = (
        first_set(environment, each) for each in (_URLS, _PROJECTS, _LOCATIONS)
    )
    url = url.rstrip("/").removesuffix("/v1")
    if not (token := environment.get(TOKEN, "").strip()):
        return None

    def locate(path: str) -> str:
        if project and not re.search(PLACE, path):
            place = f"/projects/{project}/locations/{location or 'global'}"
            path = path.replace("/publishers/", f"{place}/publishers/", 1)
        found = re.search(PLACE, path)
        version = "" if path.startswith("/v1") else "/v1"
        return (url or _public_url(found[2] if found else "global")) + version + path

    return Login(url or _public_url("global"), partial(bearer, token), locate)


def _public_url(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def replay_variables(agent: OfflineAgent) -> dict[str, str]:
    place = re.search(PLACE, agent.call.request.envelope.path)
    if place is None:
        # The agent used an API key, which has a placeholder like any other.
        return {}
    name = "GOOGLE_APPLICATION_CREDENTIALS"
    # The one kind of login file that names its token URL and needs no private key.
    file = {
        "type": "external_account_authorized_user",
        "token_url": agent.token_url,
        **dict.fromkeys(("client_id", "client_secret", "refresh_token"), agent.placeholder + name),
    }
    recorded = dict.fromkeys(_PROJECTS, place[1]) | dict.fromkeys(_LOCATIONS, place[2])
    unset = {each: value for each, value in recorded.items() if not agent.environment.get(each)}
    return unset | {name: agent.write_file(encode(file))}
