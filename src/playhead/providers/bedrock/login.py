"""The address and credentials for Playhead's own calls, and their stand-ins in a replay."""

import re
from collections.abc import Mapping
from functools import partial

from playhead.providers.bedrock.signing import known_keys, read_profiles, signature_headers
from playhead.providers.interception import Login, OfflineAgent, first_set
from playhead.providers.provider import bearer

HOST = r"(?:.*\.)?bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.(?:vpce\.)?amazonaws\.com"
CREDENTIAL_URLS = (
    r"(sts|sts\.[\w-]+|portal\.sso\.[\w-]+)\.amazonaws\.com/|oidc\.[\w-]+\.amazonaws\.com/token"
    r"|169\.254\.169\.254/latest/(api/token|meta-data/iam/)|169\.254\.170\.23?/"
)

_URLS = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL")
_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")


def own_login(environment: Mapping[str, str]) -> Login | None:
    url = first_set(environment, _URLS)
    profile = environment.get("AWS_PROFILE") or "default"
    profiles = read_profiles(environment, "AWS_CONFIG_FILE", "config")
    settings = profiles.get(f"profile {profile}") or profiles.get(profile, {})
    region = (
        _region_of(url.partition("//")[2])
        or first_set(environment, _REGIONS)
        or settings.get("region")
    )
    if not (url or region):
        return None
    url = url or f"https://bedrock-runtime.{region}.amazonaws.com"
    if token := environment.get("AWS_BEARER_TOKEN_BEDROCK", "").strip():
        return Login(url, partial(bearer, token))
    known = known_keys(environment)
    keys = known.get("") or known.get(profile)
    if not (keys and region):
        return None
    return Login(url, partial(signature_headers, keys, region, "bedrock"))


def replay_variables(agent: OfflineAgent) -> dict[str, str | None]:
    """Every AWS SDK takes keys in the environment before it asks a file, a command or a host."""
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    # Each SDK reads only one of the two variables, so the other says nothing of its region.
    region = (
        _region_of(agent.call.provider) or first_set(agent.environment, _REGIONS) or "us-east-1"
    )
    return {
        **{name: agent.placeholder + name for name in keys},
        **{name: agent.environment.get(name) or region for name in _REGIONS},
        **dict.fromkeys(("AWS_CREDENTIAL_EXPIRATION", "AWS_DEFAULT_PROFILE", "AWS_PROFILE")),
        "AWS_SESSION_TOKEN": None,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def _region_of(host: str) -> str:
    found = re.match(HOST, host)
    return found[1] if found else ""
