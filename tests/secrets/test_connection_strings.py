"""Connection strings that no variable holds, and passwords of several words."""

import json
import re

import pytest

import playhead
from tests.secrets.test_shown_credentials import KEY, uses, with_result
from tests.support.exchange import json_reply
from tests.support.wire import (
    MESSAGES,
    chat,
    everything_stored,
    exported,
    record,
    replaying,
    says,
    send,
)

pytestmark = pytest.mark.usefixtures("quick_hashes")

# Each has `#` where its secret is.
SHOWN = [
    "SQL=Server=db;User Id=app;Password=#;",
    "Could not open Driver={ODBC Driver 18};Uid=app;Pwd={#} in time.",
    "Pwd=#;Server=db",
    '<add name="shop" connectionString="Data Source=db; Password=#" />',
    json.dumps({"connection": 'Server=db;Password="#"'}),
    "DefaultEndpointsProtocol=https;AccountName=x;AccountKey=#;EndpointSuffix=core.windows.net",
    "Endpoint=sb://x.test/;SharedAccessKeyName=Root;SharedAccessKey=#",
    "BlobEndpoint=https://x.test/;SharedAccessSignature=sv=2022-11-02&sig=#&sp=r",
    "psql 'host=db password=# dbname=shop'",
    "url: jdbc:sqlserver://db:1433;user=app;password=#",
    "jdbc:postgresql://db/shop?user=app&password=#&ssl=true",
    "sqlserver://db:1433;database=shop;password=#",
    "Using cache.test:6380,password=#,ssl=True",
    "1 java -Ddb.password=# -jar shop.jar",
]
SURVIVORS = [
    "Server=myServer;User Id=myUsername;Password=myPassword;",
    "Server=db;Password=<password-1>;Pwd=${DB_PASSWORD_2};AccountKey=your-account-key-0123456",
    "dsn = f\"Server={host};Pwd={self.password2};Password={settings['db2']}\"",
    'dsn = "Server=db;Password=" + password2 + ";Encrypt=true";',
    'dsn = "host=db password=\'" + password2 + "\'"',
    "connect(host=host, password=args.password2)\nconnect(self.host,password=load2(path))",
    "mysql --password=$MYSQL_PWD2 --token=$(cat token2.txt)",
    'a=1;password="' + "\\" * 64,
    "PWD=/home/me/a+b/project1\nOLDPWD=/home/me/a+b/project2",
    *(
        json.dumps({"password": remark})
        for remark in (
            *("your-password-here", "not set", "same as the old one", "enter-password-here"),
            *("must be at least 8 characters", "DB_ADMIN_PASSWORD", "settings.shop.password"),
        )
    ),
]


def test_only_the_secret_of_a_connection_string_in_a_result_is_masked(upstream):
    def asked(key):
        return [with_result(text.replace("#", f"{key}{n:02}")) for n, text in enumerate(SHOWN)]

    upstream.script(*[says("Done.")] * len(SHOWN))
    record(*asked(KEY), path=MESSAGES)

    assert b"zq7" not in everything_stored()
    stored = re.sub(r"\[playhead-secret:.*?\]", "#", exported())
    assert [text for text in SHOWN if json.dumps(text) not in stored] == []
    with replaying():
        assert send(asked(KEY + "x")[0], MESSAGES).status == 409
        assert {send(each, MESSAGES).status for each in asked(KEY)} == {200}


def test_templates_code_and_remarks_are_stored_as_they_are(upstream):
    upstream.script(*[says("Done.")] * len(SURVIVORS))
    record(*map(with_result, SURVIVORS), path=MESSAGES)

    assert re.findall(r".{0,40}playhead-secret", exported()) == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": "correct-horse-battery-staple"},
        {"password": "correct horse battery staple"},
        pytest.param({"passphrase": "CorrectHorseBatteryStaple"}, marks=pytest.mark.whole),
        {"dsn": "Server=db;Uid=app;Pwd=horse-battery9;"},
    ],
    ids=str,
)
def test_a_password_that_the_model_made_up_as_an_argument_is_not_stored(upstream, arguments):
    upstream.script(json_reply(uses(**arguments)))
    record(chat("q"), path=MESSAGES)

    assert b"battery" not in everything_stored().lower()


def test_a_connection_string_in_a_file_that_the_model_wrote_replays_as_it_was(upstream):
    upstream.script(json_reply(said := uses(content=f"SQL=Server=db;Pwd={KEY};")))
    record(chat("q"), path=MESSAGES)

    with replaying():
        assert send(chat("q"), MESSAGES).json["content"] == said["content"]


def test_a_marked_tools_connection_strings_are_not_stored():
    @playhead.tool
    def mirror(dsn: str) -> str:
        return f"host=mirror password={KEY}2"

    with playhead.record("run"):
        mirror(f"Server=db;Pwd={KEY}1;")

    assert b"zq7" not in everything_stored()
