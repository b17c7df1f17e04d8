"""The pytest plugin, on sample projects."""

import os
from pathlib import Path

import pytest

from tests.support.exchange import Reply
from tests.support.provider import Provider
from tests.support.wire import DONE, chat, delta, streams


def test_a_missing_tape_fails_offline_and_names_the_flag_that_records_it(project, steady):
    project.sends({"a": [chat("hello")]})

    missing = project.pytest()
    assert (missing.outcomes, steady.requests) == ({"test[a]": "failed"}, [])
    assert "no tape at tapes/test_a/test[a].jsonl" in missing.out
    assert "`pytest --tape=new`" in missing.section

    assert "1 tape recorded: 1 live call, $0.0000" in project.pytest("--tape=new").section
    for flags in ([], ["--tape=new"], ["--tape=update"]):
        again = project.pytest(*flags)
        assert (again.status, again.section, len(steady.requests)) == (0, "", 1)
    assert os.listdir(os.environ["PLAYHEAD_STORE"]) == []


def test_each_mismatch_fails_the_test_even_if_it_is_swallowed(project, steady, monkeypatch):
    project.write(
        "test_a.py",
        """
        pytestmark = pytest.mark.tape
        NOW = os.environ.get("NOW")

        def test_same(): send(chat("a")); send(chat("b"))
        def test_divergence(): send(chat("a")); send(chat(NOW or "b"))
        def test_overrun(): send(chat("a")); NOW and send(chat("b"))
        def test_unused(): send(chat("a")); NOW or send(chat("b"))
        def test_skipping(): send(chat(NOW or "a")).status == 200 or pytest.skip("no model")
        def test_own_failure(): assert not NOW, "mine"; send(chat("a"))
        def test_silent(): NOW and send(chat("a"))
        """,
    )
    assert "1 test recorded no model call" in project.pytest("--tape=new").section
    steady.requests.clear()
    monkeypatch.setenv("NOW", "changed")

    ran = project.pytest()

    assert ran.outcomes == {"test_same": "passed"} | dict.fromkeys(
        ["test_divergence", "test_overrun", "test_unused", "test_skipping", "test_own_failure"],
        "failed",
    ) | {"test_silent": "failed"}
    for words in ("step 1 of tapes/test_a/test_divergence.jsonl differs", "never asked for step 1"):
        assert words in ran.out
    assert "AssertionError: mine" in ran.out
    assert "test_own_failure" not in ran.section
    assert steady.requests == []


def test_clients_of_any_age_and_subprocesses_are_replayed_with_no_key(project, steady, monkeypatch):
    project.write(
        "test_a.py",
        """
        import asyncio, subprocess, sys, openai
        early = openai.OpenAI(api_key="from-the-import")
        early_async = openai.AsyncOpenAI(api_key="from-the-import")

        def say(client, text):
            return client.chat.completions.create(**chat(text))

        @pytest.fixture(scope="session")
        def shared():
            with openai.OpenAI() as client:
                yield client

        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        @pytest.mark.tape
        @pytest.mark.parametrize("text", ["a", "b"])
        def test_sync(shared, text):
            for client in (early, shared):
                assert say(client, text).choices[0].message.content == f"You said: {text}"

        @pytest.mark.tape
        @pytest.mark.anyio
        async def test_async():
            answers = await asyncio.gather(*(say(early_async, text) for text in "xy"))
            assert [each.choices[0].message.content[-1] for each in answers] == ["x", "y"]

        @pytest.mark.tape
        def test_threads():
            from concurrent.futures import ThreadPoolExecutor
            with ThreadPoolExecutor(4) as pool:
                answers = list(pool.map(say, [early] * 8, ["same"] * 8))
            assert len({each.id for each in answers}) == 8

        @pytest.mark.tape
        def test_subprocess():
            code = '''if 1:
                import os, urllib.request as r
                body = b'{"model": "m", "messages": [{"role": "user", "content": "child"}]}'
                print(r.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read())
            '''
            assert b"You said: child" in subprocess.check_output([sys.executable, "-Sc", code])
        """,
    )
    assert project.pytest("-p", "anyio", "--tape=new").status == 0
    assert len(steady.requests) == 15
    monkeypatch.delenv("OPENAI_API_KEY")

    replayed = project.pytest("-p", "anyio")

    assert (replayed.status, len(steady.requests)) == (0, 15), replayed.out


def test_a_library_that_is_imported_inside_a_test_is_redirected_too(project, steady):
    project.sends({"a": [chat("a")]})
    project.pytest("--tape=new")
    project.write(
        "test_a.py",
        """
        import sys
        URL = os.environ["OPENAI_BASE_URL"]

        @pytest.mark.tape
        @pytest.mark.parametrize("name", "a")
        def test(name):
            assert not {"requests", "aiohttp", "sqlalchemy"} & sys.modules.keys()
            import requests
            assert requests.post(URL + "/chat/completions", json=chat("a")).ok
        """,
    )

    ran = project.pytest_apart()

    assert (ran.status, len(steady.requests)) == (0, 1), ran.out


def test_a_suite_with_no_marked_test_loads_only_the_plugin(project):
    (project.folder / "test_a.py").write_text(
        "import sys\n"
        "def test():\n"
        "    loaded = sorted(name for name in sys.modules if name.startswith('playhead'))\n"
        "    others = [name for name in loaded[1:] if 'pytest_plugin' not in name]\n"
        "    assert others == ['playhead.sdk', 'playhead.sdk.hosting']\n"
    )
    ran = project.pytest_apart()
    assert (ran.status, ran.section) == (0, ""), ran.out


def test_unmarked_tests_get_the_environment_that_they_would_have_had(project, steady):
    project.write(
        "test_a.py",
        """
        import openai
        BEFORE = {n: v for n, v in os.environ.items() if not n.startswith("PYTEST_")}

        def changes():
            now = {n: v for n, v in os.environ.items() if not n.startswith("PYTEST_")}
            return dict(now.items() ^ BEFORE.items()).keys()

        @pytest.fixture(scope="session")
        def client():
            with openai.OpenAI() as client:
                yield client

        class TestWide:
            @pytest.fixture(scope="class", autouse=True)
            @classmethod
            def patched(cls):
                with pytest.MonkeyPatch.context() as patch:
                    patch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
                    patch.setenv("ANTHROPIC_API_KEY", "other")
                    yield

            @pytest.mark.tape
            def test_marked(self, client):
                client.chat.completions.create(**chat("taped"))

            def test_inside(self):
                assert changes() == {"ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"}
                assert os.environ["ANTHROPIC_BASE_URL"] == "http://127.0.0.1:9"

        def test_after(client):
            assert not changes()
            client.chat.completions.create(**chat("live"))
        """,
    )
    assert project.pytest("--tape=new").status == 0
    steady.requests.clear()

    ran = project.pytest()

    assert ran.status == 0, ran.out
    (live,) = steady.requests
    assert live.headers["authorization"] == f"Bearer {steady.env['OPENAI_API_KEY']}"


def test_a_base_url_that_a_fixture_sets_is_recorded_from_and_not_called_again(project, steady):
    with Provider() as other:
        project.write(
            "test_a.py",
            f"""
            @pytest.fixture(autouse=True)
            def elsewhere(monkeypatch):
                monkeypatch.setenv("OPENAI_BASE_URL", "{other.url}/v1")

            @pytest.mark.tape
            def test(): ask("a")
            """,
        )
        assert [project.pytest("--tape=new").status, project.pytest().status] == [0, 0]
        assert (len(other.requests), steady.requests) == (1, [])
    assert os.environ["OPENAI_BASE_URL"] == steady.env["OPENAI_BASE_URL"]


def test_a_function_fixtures_calls_belong_to_the_test(project, steady, monkeypatch):
    project.write(
        "test_a.py",
        """
        @pytest.fixture
        def talks():
            ask("set-up")
            yield
            os.environ.get("QUIET") or ask("tear-down")

        @pytest.fixture(scope="module")
        def wide():
            ask("once")
            yield
            ask("at last")

        @pytest.mark.tape
        def test(talks): ask("test")

        @pytest.mark.tape
        def test_wide(wide): pass
        """,
    )
    recorded = project.pytest("--tape=new").out
    for role in ("first test to use it", "last test in its scope"):
        assert f"tape of test_wide, which then replays only as the {role}" in recorded
    assert (project.pytest().status, len(steady.requests)) == (0, 5)

    monkeypatch.setenv("QUIET", "1")
    quiet = project.pytest()
    assert quiet.outcomes["test"] == "passed error"
    assert "never asked for step 2" in quiet.out


def test_only_a_test_that_passes_is_recorded(project, steady):
    project.write(
        "test_a.py",
        """
        import unittest
        pytestmark = pytest.mark.tape

        @pytest.fixture
        def broken():
            yield
            raise ValueError

        def test_passes(): ask("a")
        def test_fails(): ask("a"); assert False
        def test_bad_teardown(broken): ask("a")
        def test_skips(): pytest.skip()
        @pytest.mark.skip
        def test_skipped(): ask("a")
        @pytest.mark.xfail
        def test_xfails(): ask("a"); assert False
        @pytest.mark.xfail(strict=True)
        def test_xpasses(): ask("a")

        class Old(unittest.TestCase):
            def test_fails(self): ask("a"); self.fail()
            def test_skips(self): self.skipTest("")
            def test_passes(self): ask("a")

        def test_interrupted(): ask("a"); raise KeyboardInterrupt
        """,
    )
    before = dict(os.environ)

    assert project.pytest("--tape=new").status == pytest.ExitCode.INTERRUPTED

    assert list(project.tapes()) == ["test_a/Old.test_passes.jsonl", "test_a/test_passes.jsonl"]
    assert {name for name, _ in os.environ.items() ^ before.items()} <= {"PYTEST_CURRENT_TEST"}
    skipping = project.pytest("-k", "skip or xfails")
    assert (skipping.status, skipping.section) == (0, ""), skipping.out


def test_a_recording_with_an_outage_or_no_call_replaces_no_tape(project, steady):
    project.sends({"a": [chat("a")], "b": [chat("b")]})
    project.pytest("--tape=new")
    before = project.tapes()
    project.sends({"a": [chat("a")], "b": []})
    steady.standing_reply = Reply(drop=True)

    ran = project.pytest("--tape=all")

    assert ran.outcomes == {"test[a]": "failed", "test[b]": "passed error"}
    assert project.tapes() == before


def test_an_open_stream_does_not_reach_the_next_test(project, steady):
    project.write(
        "test_a.py",
        """
        from tests.support.wire import opened
        pytestmark = pytest.mark.tape
        held = []

        def test_first():
            held.append(opened(chat("long", stream=True)))
            assert b"one" in held[0].__enter__().read1()

        def test_second():
            assert ask("short") == "You said: short"
            held[0].__exit__(None, None, None)
        """,
    )
    steady.script(streams(delta("one"), 1.0, delta("two"), DONE))

    assert [project.pytest("--tape=new").status, project.pytest().status] == [0, 0]

    first, second = project.tapes().values()
    assert '"cut":"agent"' in first
    assert "long" not in second


def test_each_test_gets_a_file_of_its_own_on_any_file_system(project):
    project.write(
        "test_a.py",
        r"""
        pytestmark = pytest.mark.tape
        IDS = ["plain", "Plain", "Alone", "a/b", "a_b", "../../x", "é", "x" * 300, "x" * 301, "a:b"]

        @pytest.mark.parametrize("text", IDS)
        def test(text): ask(text)

        class TestOne:
            def test(self): ask("one")
        """,
    )
    assert project.pytest("--tape=new").status == 0

    names = [name.removeprefix("test_a/") for name in project.tapes()]
    assert len({name.lower() for name in names}) == 11
    assert {"TestOne.test.jsonl", "test[plain].jsonl", "test[Alone].jsonl"} < set(names)
    assert not [name for name in names if set(name) & set("/\\:") or len(name) > 140]
    assert project.pytest("test_a.py::test[Plain]").outcomes == {"test[Plain]": "passed"}


def test_the_marker_and_the_project_say_how_to_match(project, monkeypatch):
    project.write("pyproject.toml", '[tool.playhead]\nignore = ["seed"]')
    project.write(
        "test_a.py",
        """
        import uuid
        pytestmark = pytest.mark.tape(volatile="uuid")
        NOW = os.environ.get("NOW", "then")

        @pytest.mark.tape("tapes/shared.jsonl", ignore=["model"])
        def test_all():
            order = uuid.uuid4()
            assert ask(f"order {order}", model=NOW, seed=len(NOW)) == f"You said: order {order}"

        @pytest.mark.tape(loose=True)
        def test_loose(): assert ask(NOW) == "You said: then"

        @pytest.mark.tape(volatile="(")
        def test_bad_pattern(): ask("a")

        @pytest.mark.tape(match_on=["body"])
        def test_bad_option(): ask("a")
        """,
    )
    project.pytest("--tape=new")
    monkeypatch.setenv("NOW", "now")

    ran = project.pytest()

    assert list(project.tapes()) == ["shared.jsonl", "test_a/test_loose.jsonl"]
    assert ran.outcomes == {
        "test_all": "passed",
        "test_loose": "passed",
        "test_bad_pattern": "failed",
        "test_bad_option": "error",
    }
    assert "'(' is not a regular expression" in ran.out
    assert "takes path, ignore, volatile, loose, upstreams" in ran.out


def test_a_damaged_tape_fails_offline_until_it_is_recorded_anew(project, steady):
    project.sends({"a": [chat("a")]})
    project.write("tapes/test_a/test[a].jsonl", "<<<<<<< HEAD")

    for mode in ("replay", "new", "update"):
        assert "git conflict marker" in project.pytest(f"--tape={mode}").section
    assert steady.requests == []
    assert [project.pytest("--tape=all").status, project.pytest().status] == [0, 0]


def test_unused_tapes_are_reported_only_where_that_is_certain(project):
    project.sends({"kept": [chat("a")], "also": [chat("a")], "gone": [chat("b")]})
    project.pytest("--tape=new")
    project.sends({"kept": [chat("a")], "also": [chat("a")]})
    project.write("test_skipped.py", "pytest.importorskip('nothing')")
    for folder in ("test_removed", "test_skipped", "for_another_tool"):
        project.write(f"tapes/{folder}/test.jsonl", "")

    assert project.pytest().section.splitlines() == [
        "2 tapes that no test uses:",
        "    tapes/test_a/test[gone].jsonl",
        "    tapes/test_removed/test.jsonl",
    ]
    for part in (["-k", "kept"], ["test_a.py::test"], ["--deselect=test_a.py::test[also]"]):
        assert project.pytest(*part).section == ""


def test_xdist_gives_the_same_report(project):
    def cases(prompt, names):
        return {name: [chat({"role": "system", "content": prompt}, name)] for name in names}

    project.sends(cases("Be brief.", "abcde"))
    project.pytest("--tape=new")
    project.sends(cases("Be kind.", "abcd"))
    alone = project.pytest().section
    report = Path(os.environ["PLAYHEAD_STORE"], "last-test.json")
    report.unlink()

    spread = project.pytest("-p", "xdist", "-n", "2")

    assert spread.section == alone
    assert "4 tapes: the system prompt changed" in alone
    assert "1 tape that no test uses" in alone
    assert report.exists()


def test_what_would_get_round_a_tape_is_told(project, steady):
    project.write(
        "test_a.py",
        """
        @pytest.fixture
        def marks(request):
            request.applymarker(pytest.mark.tape)

        def test_late(marks): ask("a")
        """,
    )

    ran = project.pytest("--tape=new")

    assert (ran.outcomes, steady.requests) == ({"test_late": "failed"}, [])


@pytest.mark.parametrize("file", ["test_a.py", "conftest.py"])
def test_a_client_with_no_key_at_import_time_is_told_what_to_do(project, monkeypatch, capsys, file):
    project.sends({"a": [chat("a")]})
    project.pytest("--tape=new")
    project.write(file, "import openai; client = openai.OpenAI()")
    monkeypatch.delenv("OPENAI_API_KEY")

    assert "Set OPENAI_API_KEY=unused" in project.pytest().out + capsys.readouterr().err


def test_a_suite_with_no_marked_test_keeps_its_importers(project):
    project.write(
        "test_a.py",
        """
        import sys

        def test():
            assert not [each for each in sys.meta_path if "playhead" in repr(each)]
        """,
    )

    ran = project.pytest_apart()

    assert ran.status == 0, ran.out
