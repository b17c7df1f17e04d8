import json

import pytest

from tests.support import bedrock, vertex
from tests.support.exchange import json_reply
from tests.support.server import Server

LOGINS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
    *("ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION", "CLOUDSDK_AUTH_ACCESS_TOKEN"),
)


@pytest.fixture
def issuer():
    """Stands in for the clouds' token and metadata servers. `asked` has each path."""

    def answer(request):
        server.asked.append(request.path)
        if request.path == "/token":
            return json_reply({"access_token": vertex.TOKEN, "expires_in": 3600})
        return json_reply({}, 404)

    server = Server(answer)
    server.asked, server.address = [], f"127.0.0.1:{server.server_address[1]}"
    yield server
    server.stop()


@pytest.fixture
def clouds(upstream, issuer, monkeypatch, tmp_path):
    """The provider, for a user who is logged in to both clouds."""
    login = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "made-up")
    login |= {
        "type": "external_account_authorized_user",
        "token_url": f"http://{issuer.address}/token",
    }
    (tmp_path / "login.json").write_text(json.dumps(login))
    values = (bedrock.KEY_ID, bedrock.SECRET, bedrock.SESSION_TOKEN, bedrock.REGION)
    values += (str(tmp_path / "login.json"), *[vertex.PROJECT, vertex.LOCATION] * 2, vertex.TOKEN)
    urls = (
        "STAND_IN_URL",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        "GOOGLE_VERTEX_BASE_URL",
        "OLLAMA_HOST",
    )
    variables = dict(zip(LOGINS, values, strict=True)) | dict.fromkeys(urls, upstream.url)
    variables |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), issuer.address)
    variables["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = f"http://{issuer.address}"
    for name, value in (variables | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    return upstream


@pytest.fixture
def log_out(monkeypatch):
    def forget():
        for name in LOGINS:
            monkeypatch.delenv(name)

    return forget
