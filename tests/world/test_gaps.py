"""Outside marked tests, what they share may not call out, and nothing else notices Playhead."""

import textwrap

import pytest

from tests.tape_tests.conftest import project  # noqa: F401
from tests.world.test_mcp import PLAIN, log  # noqa: F401
from tests.world.test_shared_fixtures import SHARED_CLIENT, calls

WORKER = """
import os, urllib.request
while path := input():
    try: print(urllib.request.urlopen(os.environ["SHOP_URL"] + path, b"1").status)
    except OSError as error: print(error.code)
"""
CALLS_EVERYWHERE = f"""
import concurrent.futures, subprocess, sys, urllib.request

pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
child = subprocess.Popen([sys.executable, "-uc", {WORKER!r}], **pipes)

def post(path):
    print("/" + path, file=child.stdin)
    return child.stdout.readline()

post("import")

def pytest_runtest_logstart(nodeid):
    if "second" in nodeid:
        post("gap")
        jobs.put("thread")
        jobs.join()

def pytest_sessionfinish():
    post("end")
    child.communicate("\\n")

import queue, threading
jobs = queue.Queue()

def work():
    while path := jobs.get():
        try: urllib.request.urlopen(os.environ["SHOP_URL"] + "/" + path, b"1").close()
        except OSError as error: error.close()
        jobs.task_done()

@pytest.fixture(scope="session")
def shared():
    thread = threading.Thread(target=work)
    thread.start()
    post("set-up")
    yield post
    post("tear-down")
    jobs.put(None)
    thread.join()

@pytest.fixture(scope="module")
def unshared():
    post("own-set-up")
"""
OUTSIDE_TESTS = ["import", "set-up", "gap", "thread", "tear-down", "end"]


def test_a_shared_process_is_refused_outside_tests(project, shop):  # noqa: F811
    project.write("conftest.py", CALLS_EVERYWHERE)
    project.write(
        "test_a.py",
        """
        def test_before(shared, unshared): shared("before")
        @pytest.mark.tape
        def test_first(shared): shared("first")
        @pytest.mark.tape
        def test_second(shared): shared("second")
        def test_after(shared): shared("after")
        """,
    )

    def run(*arguments):
        shop.visits.clear()
        return project.pytest(*arguments), {visit.path[1:] for visit in shop.visits}

    own = {"own-set-up", "before", "after"}
    ran, sent = run("--tape=new")
    assert (ran.status, sent) == (0, {*own, "first", "second", *OUTSIDE_TESTS}), ran.out

    ran, sent = run()
    assert (ran.status, sent) == (1, own), ran.out
    assert set(ran.outcomes.values()) == {"passed"}
    assert [path for path in OUTSIDE_TESTS if f"/{path} outside any test" not in ran.out] == []

    project.write("pyproject.toml", f"[tool.playhead]\nbypass = ['{shop.host}']")
    ran, sent = run("-k", "not first")
    assert "outside any test" not in ran.out
    assert sent >= {*OUTSIDE_TESTS}


def test_a_shared_mcp_client_is_refused_between_tests(project, log):  # noqa: F811
    project.write("test_a.py", f"TARGET, MODE = {PLAIN}, 'legacy'\n{SHARED_CLIENT}\n{KEEPS_SHOP}")
    project.write(
        "conftest.py",
        """
        def pytest_runtest_logstart(nodeid):
            if "Oslo" in nodeid:
                __import__("test_a").SHOP("refund", "Bonn")
        """,
    )
    assert project.pytest("--tape=new", "-k", "refund").status == 0
    assert "refund Bonn" in log()
    ran = project.pytest("-k", "refund")
    assert (ran.status, calls(log())) == (1, []), ran.out
    assert ".refund outside any test" in ran.out


KEEPS_SHOP = """
@pytest.fixture(autouse=True)
def keep(shop):
    globals()["SHOP"] = shop
"""


@pytest.mark.parametrize("native", ["", "import primp"])
def test_unmarked_tests_start_programs_in_the_usual_environment(project, native):  # noqa: F811
    # Without the usual first lines, which import Playhead as a suite with blocks does.
    suite = f"""
        import os, pytest, subprocess
        {native}

        def check(printed):
            words = ("proxy=", "ca_bundle=", "ssl_cert", "playhead_", "pythonpath=", "node_")
            ours = lambda lines: sorted(l for l in lines if any(w in l.lower() for w in words))
            assert ours(printed.splitlines()) == ours(map("=".join, os.environ.items()))

        def by_popen():
            with subprocess.Popen("env", stdout=subprocess.PIPE, text=True) as child:
                return child.stdout.read()

        def by_shell():
            os.system("env > env.txt")
            with open("env.txt") as file:
                return file.read()

        check(subprocess.check_output("env", text=True))
        check(by_shell())

        @pytest.fixture(scope="session")
        def own():
            check(by_popen())

        def test(own):
            check(subprocess.check_output("env", text=True))
            check(by_popen())
            check(by_shell())

        @pytest.mark.tape("tapes/a.jsonl")
        def test_marked(): pytest.skip()

        test_after = test
        """
    (project.folder / "test_a.py").write_text(textwrap.dedent(suite))
    project.write("test_b.py", "@pytest.mark.tape('tapes/a.jsonl')\ndef test(): ask('Hello')")
    assert project.pytest("--tape=new", "test_b.py").status == 0
    ran = project.pytest_apart("test_a.py")
    assert ran.status == 0, ran.out
