"""AWS Signature Version 4, and the keys to sign with."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

from playhead.model.errors import UsageError
from playhead.providers.interception import Headers, OutboundRequest

EXPORT = "aws configure export-credentials --format env"

_ALGORITHM = "AWS4-HMAC-SHA256"
_SIGNED_BY = rb"AWS4-HMAC-SHA256 Credential=([\w-]+)/\d+/([\w-]+)/([\w-]+)/"
_OF_A_SIGNATURE = (b"authorization", b"x-amz-content-sha256", b"x-amz-date")
_TOKEN = b"x-amz-security-token"


class Keys(NamedTuple):
    id: str
    secret: str
    token: str = ""


def read_profiles(
    environment: Mapping[str, str], variable: str, name: str
) -> dict[str, dict[str, str]]:
    """The sections of a file in `~/.aws`, or of the one that `variable` names."""
    from configparser import Error, RawConfigParser

    home = environment.get("HOME") or environment.get("USERPROFILE")
    path = environment.get(variable) or (home and Path(home, ".aws", name))
    parser = RawConfigParser(strict=False)
    with suppress(Error, ValueError):
        parser.read(path or [], "utf-8")
    return {section: dict(parser[section]) for section in parser.sections()}


def known_keys(environment: Mapping[str, str]) -> dict[str, Keys]:
    """By profile. Those of the environment are under the empty name."""
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    profiles = read_profiles(environment, "AWS_SHARED_CREDENTIALS_FILE", "credentials")
    profiles[""] = {name: environment.get(name.upper(), "") for name in names}
    found = {
        profile: Keys(*(values.get(name, "").strip() for name in names))
        for profile, values in profiles.items()
    }
    return {profile: keys for profile, keys in found.items() if keys.id and keys.secret}


def signature_headers(keys: Keys, region: str, service: str, request: OutboundRequest) -> Headers:
    """The headers to add to `request`."""
    import hashlib
    import hmac

    url, now = urlsplit(request.url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    added = [(b"x-amz-date", now.encode()), *([(_TOKEN, keys.token.encode())] * bool(keys.token))]
    default_port = ":443" if url.scheme == "https" else ":80"
    signed = {"host": [url.netloc.rpartition("@")[2].lower().removesuffix(default_port)]}
    for name, value in request.headers + added:
        if name == b"content-type" or name.startswith(b"x-amz"):
            signed.setdefault(name.decode(), []).append(" ".join(value.decode("latin-1").split()))
    names = ";".join(sorted(signed))
    query = sorted((quote(k, ""), quote(v, "")) for k, v in parse_qsl(url.query, True))
    canonical = [
        request.method,
        # Every service but S3 escapes the path a second time.
        quote(url.path or "/"),
        "&".join(f"{name}={value}" for name, value in query),
        "".join(f"{name}:{','.join(values)}\n" for name, values in sorted(signed.items())),
        names,
        hashlib.sha256(request.body).hexdigest(),
    ]
    scope = f"{now[:8]}/{region}/{service}/aws4_request"
    hashed = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{keys.secret}".encode()
    for part in (*scope.split("/"), f"{_ALGORITHM}\n{now}\n{scope}\n{hashed}"):
        key = hmac.digest(key, part.encode(), "sha256")
    header = (
        f"{_ALGORITHM} Credential={keys.id}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    )
    return [*added, (b"authorization", header.encode())]


def sign_again(request: OutboundRequest, environment: Mapping[str, str]) -> Headers | None:
    """Only with the key that the agent used: another might belong to another account."""
    found = re.match(_SIGNED_BY, dict(request.headers).get(b"authorization", b""))
    if found is None:
        return None
    key_id, region, service = (each.decode() for each in found.groups())
    known = known_keys(environment)
    # The agent's own session token stays in its header.
    keys = next((Keys(*each[:2]) for each in known.values() if each.id == key_id), None)
    dropped: tuple[bytes, ...] = _OF_A_SIGNATURE
    # A client that was made during a replay has kept the placeholder for this variable.
    if key_id.endswith("AWS_ACCESS_KEY_ID"):
        keys, dropped = known.get(""), (*dropped, _TOKEN)
    if keys is None:
        raise UsageError(
            "This call must be signed again, as the fork has changed it, and the AWS key that the"
            " agent used is neither in the environment nor in ~/.aws/credentials. It was not sent."
            f' Run `eval "$({EXPORT})"` first, or have the agent use a Bedrock API key.'
        )
    kept = [line for line in request.headers if line[0] not in dropped]
    return kept + signature_headers(keys, region, service, request._replace(headers=kept))
