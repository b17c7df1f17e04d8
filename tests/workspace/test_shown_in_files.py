"""Files with passwords that no variable holds, which the agent reads and then edits."""

import pytest

from tests.support.exchange import Reply
from tests.support.wire import everything_stored
from tests.workspace.conftest import answer, contents, sh

COMPOSE = "image: pg:15\nPOSTGRES_PASSWORD: zq7Passw0rd\nURL: postgres://app:zq7pass123@db/app\n"
STEPS = [
    "date +%N; cat compose.yml local.ini fixture.json",
    "sed -i s/15/16/ compose.yml local.ini; echo \"PW = 'zq7Fixture0123456789'\" > test_db.py",
]


@pytest.fixture
def recorded(run, project):
    (project / "compose.yml").write_text(COMPOSE)
    (project / "fixture.json").write_text('{"access_token": "zq7Fixture0123456789"}\n')
    sh("git add compose.yml fixture.json; git commit -qm Second", project)
    (project / "local.ini").write_text("wait = 15\napi_key = zq7Hk29dLw0Pe5Rt\n")
    run("record", "--name", "fix", "--workspace", ".", steps=STEPS)
    files = contents(project, skip=(".git", "packages", "run.log"))
    sh("rm compose.yml fixture.json test_db.py; echo more >> local.ini", project)
    return files


def test_a_checkout_has_them(recorded, run, tmp_path):
    done = run("checkout", "fix", tmp_path / "out", agent=None)

    assert (done.returncode, contents(tmp_path / "out", skip=(".git",))) == (0, recorded)
    assert b"zq7" not in everything_stored()


def test_a_fork_gives_no_marker_to_the_agent_or_the_model(recorded, run, upstream):
    done = run("fork", "fix", "--at", 4, steps=["cat test_db.py local.ini"])

    assert done.returncode == 0
    assert "PW = 'zq7Fixture0123456789'\nwait = 16\napi_key = zq7Hk29dLw0Pe5Rt\n" in done.stdout
    assert "playhead-secret" not in str(upstream.requests[-1].json)
    assert b"zq7" not in everything_stored()


@pytest.mark.whole
def test_a_file_with_a_password_that_the_model_made_up_replays(run, upstream):
    write = answer("echo 'zq7-Made-up-41' > users.txt")
    body = write.body.replace(b'{\\"command', b'{\\"password\\": \\"zq7-Made-up-41\\", \\"command')
    upstream.script(Reply(body), answer())
    run("record", "--name", "fix", "--workspace", ".")

    done = run("replay", "fix")

    assert (done.returncode, "given a marker" in done.stderr) == (0, True), done.stderr
    assert b"zq7" not in everything_stored()
