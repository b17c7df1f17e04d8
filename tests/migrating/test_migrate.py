"""Suites are recorded by the real vcrpy and cassetter, moved, and run without their cassettes."""

import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.needs import slow
from tests.support.shop import Shop
from tests.support.warm import PYTEST, Warm

RECORDERS = Warm("recorders", "pytest cassetter httpx vcr tests.support.preload:plugin")

# As pytest-recording, with the gzipped files and the blanking filters of langchain's suites.
CONFTEST = """
import gzip, pathlib, vcr
from vcr.persisters.filesystem import CassetteNotFoundError
from vcr.serialize import deserialize, serialize

class Gzipped:
    def load_cassette(path, serializer):
        if not os.path.exists(path):
            raise CassetteNotFoundError
        return deserialize(gzip.decompress(pathlib.Path(path).read_bytes()).decode(), serializer)

    def save_cassette(path, cassette_dict, serializer):
        os.makedirs("cassettes", exist_ok=True)
        pathlib.Path(path).write_bytes(gzip.compress(serialize(cassette_dict, serializer).encode()))

def blank_request(request):
    request.uri, request.headers = "**REDACTED**", dict.fromkeys(request.headers, "**REDACTED**")
    request.body = request.body and request.body.replace(b"ada@zq7.example", b"MAIL")
    return request

def blank_answer(response):
    return response | {"headers": dict.fromkeys(response["headers"], "**REDACTED**")}

def pytest_configure(config):
    config.addinivalue_line("markers", "vcr")
    config.addinivalue_line("markers", "default_cassette")

@pytest.fixture(autouse=True)
def cassette(request):
    marks = {mark.name: mark for mark in request.node.iter_markers()}
    if "vcr" not in marks:
        yield None
        return
    name = marks["default_cassette"].args[0] if "default_cassette" in marks else request.node.name
    recorder = vcr.VCR(before_record_request=blank_request, before_record_response=blank_answer)
    recorder.register_persister(Gzipped)
    opened = getattr(recorder, "use_" + "cassette")
    with opened(f"cassettes/{name}.gz", **marks["vcr"].kwargs) as cassette:
        yield cassette
"""
MARKED = """
@pytest.mark.vcr(
    match_on=["method"],  # Å comment
)
@pytest.mark.parametrize("city", ["Oslo", "São Paulo"])
def test_city(city):
    assert ask(city)

@pytest.mark.default_cassette("shared")
@pytest.mark.vcr
@pytest.mark.parametrize("questions", [["a", "b"], ["a"]])
def test_shared(questions):
    assert all(map(ask, questions))

@pytest.fixture
def farewell(cassette):
    yield
    assert ask("Bye")

class TestKinds:
    label = "é"; pytestmark = [pytest.mark.vcr(), pytest.mark.filterwarnings("default")]

    def test_no_call(self):
        assert self.label

    def test_stream(self):
        got = send(chat("Hello", stream=True))
        assert got.body.endswith(b"[DONE]\\n\\n")

    def test_filtered(self):
        fields = sorted(chat("I am ada@zq7.example.").items(), reverse="NEW_SDK" in os.environ)
        assert send(dict(fields)).text

    def test_teardown(self, farewell):
        assert ask("Hello")

    def test_outside(self):
        from urllib.request import urlopen
        assert urlopen(os.environ["SHOP"] + "/stock?item=7").read()
"""
BLOCKS = """
import vcr

def ask_with_cassette(question):
    with vcr.use_cassette(f"cassettes/{question}.yaml", filter_headers=["authorization"]):
        return ask(question)

def test_two_blocks():
    with vcr.use_cassette("cassettes/one.json", serializer="json"):
        assert ask('Sign in with {"password": "zq7-Hunter99"}')
    with vcr.use_cassette("cassettes/two.yaml", filter_query_parameters=["appid"]) as unread:
        assert send(chat("two"), "/chat/completions?appid=zq7-0123456789").text

@pytest.mark.parametrize("question", ["up", "down"])
def test_helper(question):
    assert ask_with_cassette(question)

@vcr.use_cassette("cassettes/decorated.yaml")
def test_decorated():
    assert ask("three")
"""


@pytest.fixture
def migrate(project, cli):
    def run(*options, pytest=(), afresh=False):
        program = [sys.executable, "-m", "pytest"] if afresh else RECORDERS.command(PYTEST)
        ran = cli("migrate", *options, "--", *program, *pytest)
        return ran.returncode, ran.stdout + ran.stderr

    return run


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_suite_passes_without_its_cassettes(project, migrate, steady, tmp_path, monkeypatch):
    project.write("conftest.py", CONFTEST)
    project.write("test_marked.py", MARKED)
    project.write("test_blocks.py", BLOCKS)
    marked = Path("test_marked.py")
    marked.write_bytes(b"\xef\xbb\xbf" + marked.read_bytes().replace(b"\n", b"\r\n"))
    source = marked.read_bytes().decode()
    with Shop(tmp_path, tls=False) as shop:
        monkeypatch.setenv("SHOP", shop.url)
        assert project.pytest().status == 0
        cassettes, calls = contents("cassettes"), len(steady.requests)
        monkeypatch.setenv("NEW_SDK", "1")

        # Here the plugin loads before the recorder, as it does for a user.
        status, out = migrate(afresh=True)

        assert status == 0, out
        assert "moved 13 tests: 13 pass with tapes, and 13 passed with cassettes" in out
        line = source.splitlines().index("    def test_filtered(self):") + 1
        assert f"test_marked.py:{line}: a filter had changed a request's body" in out
        assert contents("cassettes") == cassettes
        shutil.rmtree("cassettes")
        ran = project.pytest()
        assert [*ran.outcomes.values()] == ["passed"] * 13, ran.out
        assert "no test uses" not in ran.out
        assert (len(steady.requests), len(shop.visits)) == (calls, 1)
    assert marked.read_bytes().decode() == (
        source.replace('vcr(\r\n    match_on=["method"],  # Å comment\r\n)', "tape")
        .replace('@pytest.mark.default_cassette("shared")\r\n@pytest.mark.vcr', "@pytest.mark.tape")
        .replace("mark.vcr()", "mark.tape")
    )
    assert "vcr" not in Path("test_blocks.py").read_text()
    assert not any("zq7" in tape for tape in project.tapes().values())
    assert "text/event-stream" in project.tapes()["test_marked/TestKinds.test_stream.jsonl"]


NESTED = """
@pytest.fixture
def recorded(cassette, request):
    with vcr.use_cassette(f"cassettes/inner-{request.node.name}.yaml"):
        yield
        assert ask("Bye")
"""
USING_NESTED = """
@pytest.mark.vcr
def test_marked(recorded):
    assert ask("Hello")

class TestPlain:
    @pytest.mark.parametrize("question", ["up", "down"])
    def test_unmarked(self, recorded, question):
        assert ask(question)
"""
UNUSUAL = """
import httpx, vcr

@pytest.mark.vcr
def test_block_between_calls():
    assert ask("before")
    with vcr.use_cassette("cassettes/between.yaml"):
        assert ask("between")
    assert ask("after")

@pytest.mark.vcr
def test_refused():
    url, headers = "http://localhost:1/v1/chat/completions", {"x-stainless-lang": "python"}
    with pytest.raises((httpx.ConnectError, vcr.errors.CannotOverwriteExistingCassetteException)):
        httpx.post(url, json=chat("Anyone?"), headers=headers)
"""


def test_blocks_in_marked_tests_and_a_refused_connection_move(project, migrate, steady):
    project.write("conftest.py", CONFTEST + NESTED)
    project.write("test_a.py", USING_NESTED)
    project.write("test_b.py", UNUSUAL)
    assert project.pytest().status == 0
    calls = len(steady.requests)

    status, out = migrate()

    assert status == 0, out
    assert "moved 5 tests: 5 pass with tapes, and 5 passed with cassettes" in out
    assert "the cassettes of these tests can be deleted" in out
    assert "The tape has it as a refused connection" in out
    assert len(steady.requests) == calls
    assert "    @pytest.mark.tape\n    def test_unmarked" in Path("test_a.py").read_text()
    tapes = project.tapes()
    asked = re.findall('"(before|between|after)"', tapes["test_b/test_block_between_calls.jsonl"])
    assert asked == ["before", "between", "after"]
    assert '"teardown":1' in tapes["test_a/TestPlain.test_unmarked[up].jsonl"]
    assert '"x-playhead-no-connection":"refused"' in tapes["test_b/test_refused.jsonl"]


def test_a_stale_cassette_of_cassetter_is_accepted(project, migrate, steady):
    test = """
    import httpx

    @pytest.mark.vcr(record_mode="rewrite", ignore_hosts=["metrics.test"])
    def test():
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        for city in ("Oslo", "Rome"):
            assert httpx.post(url, json=chat(f"The weather in {city}, please.")).json()["choices"]
    """
    project.write("test_a.py", test)
    arguments = "-p", "cassetter", "-m", "vcr"
    assert project.pytest(*arguments).status == 0
    project.write("test_a.py", test.replace("please", "now"))
    cassettes = contents("cassettes")

    status, out = migrate("--accept", pytest=arguments)

    assert status == 0, out
    assert "1 pass with tapes, and 1 passed with cassettes" in out
    assert "2 steps in 1 tape: answered before a change" in out
    assert "Rome, now." in project.tapes()["test_a/test.jsonl"]
    assert 'tape(bypass=["metrics.test"])' in Path("test_a.py").read_text()
    assert (contents("cassettes"), len(steady.requests)) == (cassettes, 2)


FILTERING = """
import httpx, json, cassetter, vcr

def hide(request):
    body = json.loads(request.body.replace(b"ada@zq7.example", b"MAIL"))
    body.pop("customer", None)
    request.body, request.uri = json.dumps(body).encode(), request.uri.replace("zq7-Team-42", "T")
    return request

def test():
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions?appid=zq7-0123456789&for=zq7-Team-42"
    customer = {"type": "private_person", "names": ["Ada Zq7lace"], "card": {"id": "zq7-4242-77"}}
    asked = chat("I am ada@zq7.example, so answer please.", customer=customer, pin="zq7-pin-4711")
    with %s.use_cassette(
        "cassettes/a.yaml", before_record_request=hide, filter_query_parameters=["appid"],
        %s=["pin"],
    ):
        assert httpx.post(url, json=asked).json()["choices"]
"""


VCR, CASSETTER = ("vcr", "filter_post_data_parameters"), ("cassetter", "body_scrub_patterns")


@pytest.mark.parametrize(
    ("recorder", "is_stale"),
    [(VCR, False), slow(VCR, True), slow(CASSETTER, False), (CASSETTER, True)],
)
def test_what_a_filter_took_stays_out_of_the_tape(project, migrate, steady, recorder, is_stale):
    project.write("test_a.py", test := FILTERING % recorder)
    assert project.pytest().status == 0
    assert b"zq7" not in Path("cassettes/a.yaml").read_bytes().lower().partition(b"response:")[0]
    if is_stale:
        project.write("test_a.py", test.replace("please", "now"))

    status, out = migrate("--accept")

    assert status == 0, out
    assert ("answered before a change" in out) == is_stale
    (tape,) = project.tapes().values()
    assert "zq7" not in tape.lower()
    assert "private_person" in tape
    assert ("answer now" if is_stale else "answer please") in tape


def test_what_cannot_move_is_listed_and_left(project, migrate, steady, tmp_path, monkeypatch):
    tests = """
    import vcr
    from urllib.request import urlopen

    @pytest.mark.vcr
    def test_counts(cassette):
        assert ask("a") and len(cassette) == 1

    def test_block_counts():
        with vcr.use_cassette("cassettes/block.yaml") as opened:
            assert ask("a") and len(opened) == 1

    @pytest.mark.vcr
    @pytest.mark.parametrize("name", ["run", "left_out"])
    def test_in_part(name):
        assert ask(name)

    @pytest.mark.skip
    @pytest.mark.vcr
    def test_skipped():
        assert ask("a")

    @pytest.mark.vcr(record_mode="all")
    def test_never_recorded():
        assert ask("a")

    def test_live():
        assert urlopen(os.environ["SHOP"]).read()

    @pytest.mark.vcr()
    def test_stale():
        assert ask("Is it warm?")

    import library

    @pytest.mark.vcr()
    class TestInherited(library.Standard):
        pass
    """
    project.write("conftest.py", CONFTEST)
    project.write("test_a.py", tests)
    library = "class Standard:\n    @pytest.mark.vcr\n    def test(self): ..."
    project.write("site-packages/library.py", library)
    project.write("pytest.ini", Path("pytest.ini").read_text() + "\npythonpath = site-packages")
    assert project.pytest("-k", "not never and not live").status == 0
    project.write("test_a.py", tests.replace("warm", "cold"))
    source, calls = Path("test_a.py").read_text(), len(steady.requests)
    with Shop(tmp_path, tls=False) as shop:
        monkeypatch.setenv("SHOP", shop.url)
        status, out = migrate(pytest=["-x", "-k", "not left_out"])

    assert status == 1
    assert (len(steady.requests), shop.visits) == (calls, [])
    for note in textwrap.dedent("""\
        test_a.py:11: this test reads its cassette object
        test_a.py:16: this block was left as it is: the code reads its cassette object
        test_a.py:19: not all of this marker's tests were run
        test_a.py:24: this test was skipped before it opened a cassette
        + Is it cold?
        test_a.py:36: test_a.py::test_stale
        library.py:8: this test has a second `vcr` marker
        moved 3 tests: 1 pass with tapes, and 2 passed with cassettes
        still played: cassettes/block.yaml, cassettes/test_counts.gz, cassettes/test_in_part[run]
        """).splitlines():
        assert note in out
    assert Path("test_a.py").read_text() == re.sub(r"mark.vcr\(.*\)", "mark.tape", source)
    moved = "TestInherited.test", "test_never_recorded", "test_stale"
    assert [*project.tapes()] == [f"test_a/{name}.jsonl" for name in moved]


def test_a_wider_fixture_keeps_its_block_so_that_no_test_goes_live(project, migrate, steady):
    tests = """
    import vcr

    @pytest.fixture(scope="module")
    def greeting():
        with vcr.use_cassette("cassettes/greeting.yaml"):
            return ask("Hello")

    @pytest.mark.vcr
    def test_marked(greeting): ...

    def test_unmarked(greeting): ...
    """
    project.write("conftest.py", CONFTEST)
    project.write("test_a.py", tests)
    assert project.pytest().status == 0

    status, out = migrate()

    assert status == 1
    assert "this block was left as it is: it serves more than one test" in out
    assert (project.pytest("-k", "unmarked").status, len(steady.requests)) == (0, 1)


def test_a_command_that_is_not_pytest_changes_nothing(cli):
    ran = cli("migrate", "--", "true")
    assert ran.returncode == 1
    assert "Nothing was changed. The command must start pytest" in ran.stderr
