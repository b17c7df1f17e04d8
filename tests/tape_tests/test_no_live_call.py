"""However a marked test reaches the world, its replay does not."""

import pytest

from tests.support.shop import Shop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    with Shop(tmp_path) as shop:
        for name, value in shop.env.items():
            monkeypatch.setenv(name, value)
        yield shop


def test_what_knows_the_providers_own_url_is_served(project, steady):
    project.write(
        "conftest.py",
        """
        import multiprocessing

        def pytest_configure(config):
            config.pool = multiprocessing.get_context("fork").Pool(1)
            config.add_cleanup(config.pool.terminate)
        """,
    )
    project.write(
        "test_a.py",
        """
        import json, subprocess, sys, urllib.request
        from tests.world.shop_agent import call
        URL = os.environ["OPENAI_BASE_URL"]
        pytestmark = pytest.mark.tape

        def test_read_at_import():
            body = json.dumps(chat("a")).encode()
            urllib.request.urlopen(f"{URL}/chat/completions", body).close()

        def test_set_in_the_body(monkeypatch):
            monkeypatch.setenv("OPENAI_BASE_URL", URL)
            code = "import os; from tests.world.shop_agent import call;"
            code += f"print(call(os.environ['OPENAI_BASE_URL'] + '/chat/completions', {chat('b')}))"
            assert b"You said: b" in subprocess.check_output([sys.executable, "-c", code])

        def test_pool(pytestconfig):
            asked = f"{URL}/chat/completions", chat("c")
            assert "You said: c" in pytestconfig.pool.apply(call, asked)
        """,
    )
    for arguments in (["--tape=new"], []):
        ran = project.pytest(*arguments)
        assert (ran.status, len(steady.requests)) == (0, 3), ran.out


LATE = {
    "thread": """
        client = openai.OpenAI(max_retries=0)
        def work():
            GO.wait()
            with pytest.raises(openai.NotFoundError):
                client.chat.completions.create(**chat("late"))
        thread = threading.Thread(target=work)
        thread.start()
        WAIT.append(thread.join)
    """,
    "process": """
        code = "input(); from tests.world.shop_agent import call; call('/refund', b'1')"
        child = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE)
        WAIT.append(lambda: child.communicate(b"go"))
    """,
}


@pytest.mark.parametrize("start", LATE.values(), ids=LATE)
def test_what_outlives_its_test_is_refused_and_fails_the_run(project, steady, shop, start):
    project.write(
        "test_a.py",
        "import openai, subprocess, sys, threading\nGO, WAIT = threading.Event(), []\n"
        f"@pytest.mark.tape\ndef test_starts():{start.rstrip()}\n"
        "def test_later(): GO.set(); WAIT[0]()",
    )
    for arguments in (["--tape=new"], []):
        ran = project.pytest(*arguments)
        assert (ran.status, set(ran.outcomes.values())) == (1, {"passed"}), ran.out
        assert "test_a.py::test_starts: a thread, task or process made a call after" in ran.out
    assert (steady.requests, shop.visits) == ([], [])


def test_a_call_after_the_last_test_fails_the_run_too(project, shop):
    project.write(
        "test_a.py",
        """
        import threading
        from tests.world.shop_agent import call

        @pytest.mark.tape
        def test():
            main = threading.main_thread()
            threading.Thread(target=lambda: main.join() or call("/order")).start()
        """,
    )
    ran = project.pytest_apart("--tape=new")
    assert (ran.status, shop.visits) == (1, []), ran.out
    assert "made a call after the test had ended" in ran.out


def test_outside_calls_alone_make_a_tape_and_the_marker_steers_them(project, shop, monkeypatch):
    project.write(
        "test_a.py",
        """
        import requests
        SHOP, TRUST = os.environ["SHOP_URL"], os.environ["SSL_CERT_FILE"]

        @pytest.mark.tape(results="recorded")
        def test_refund():
            assert requests.post(f"{SHOP}/refund").json()["number"] == 1
            os.environ.get("MORE") and requests.get(f"{SHOP}/more")

        @pytest.mark.tape(bypass=SHOP.removeprefix("https://"))
        def test_bypassed():
            assert requests.get(f"{SHOP}/status", verify=TRUST).ok

        @pytest.mark.tape(results="lax")
        def test_bad_option(): pass
        """,
    )
    project.pytest("--tape=new")
    monkeypatch.setenv("MORE", "1")

    ran = project.pytest()

    assert [*ran.outcomes.values()] == ["passed", "passed", "error"], ran.out
    assert [visit.path for visit in shop.visits] == ["/refund", "/status", "/status"]
    assert f"refused GET {shop.url}/more" in ran.section
    assert "results must be 'strict' or 'recorded'" in ran.out
