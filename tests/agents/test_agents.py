"""The real agents, at the versions in package.json. `make test-agents` installs and runs them."""

import json
import re
from types import SimpleNamespace

import pytest

from playhead.workspace.namespaces import may_mount, may_seal
from tests.agents.setups import KEY, SETUPS, TASK
from tests.agents.user import SUB_TASK, CodingProvider, User
from tests.support.model import Call
from tests.support.needs import need
from tests.workspace.conftest import contents

pytestmark = [pytest.mark.real_agent, pytest.mark.timeout(600)]

PROJECT = """
    git init -qb main repository; cd repository
    mkdir src; echo broken > src/app.py; echo old > old.txt; echo cache/ > .gitignore
    echo 'Be brief.' | tee AGENTS.md CLAUDE.md > GEMINI.md
    mkdir .codex; echo 'sandbox_mode = "danger-full-access"' > .codex/config.toml
    git add -A; git commit -qm First
    git worktree add -qb work ../project; echo draft > ../project/draft.txt
"""
TIDY = "git mv src lib && rm old.txt && printf '\\0\\377\\1' > logo.bin && mkdir -p cache/made"
COMMIT = "git add -A && git commit -qm Tidy"
MISTAKE, FIX = "echo wrong > lib/app.py", "echo fixed > lib/app.py"


@pytest.fixture(
    scope="module", params=[pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in SETUPS]
)
def recorded(request, tmp_path_factory):
    """A run in a linked worktree that ends with a mistake, and other commits after it."""
    setup, top = SETUPS[request.param], tmp_path_factory.mktemp(request.param)
    with CodingProvider() as provider:
        user, project = User(setup, top / "ada", provider, top / "repository"), top / "project"
        user.sh(PROJECT, top)
        start = [*setup.delegate(SUB_TASK), setup.note("Tidied"), setup.shell(COMMIT)]
        provider.coder.plan = [*start, setup.shell(MISTAKE)]
        provider.coder.sub_plan = [setup.shell(TIDY), *filter(None, [setup.report])]
        # The day is another one in any zone that the re-runs use.
        said = user.with_agent("record", "--name", "fix", folder=project, TZ="Etc/GMT+12").stderr
        # What comes in an order by chance now comes in the other.
        user.variables |= {"TZ": "Etc/GMT-14", "REVERSED": "1"}
        provider.coder.plan = [*start, setup.shell(FIX)]
        for folder in user.home.glob(setup.memory or "none"):
            (folder / "memory").mkdir(exist_ok=True)
            (folder / "memory/MEMORY.md").write_text("- Ada likes tabs.\n")
        user.sh("echo later > lib/app.py; git rm -q logo.bin; git commit -qam Later", project)
        steps = json.loads(user.playhead("show", "fix", "--json", folder=project).stdout)["steps"]
        mistake = next(s["index"] for s in steps if MISTAKE in json.dumps(s["response"]))
        yield SimpleNamespace(**locals())
        user.leave()


@pytest.fixture(params=["namespaces", "plain"])
def rerun(request, recorded, tmp_path):
    """Runs `playhead ... -- AGENT`, after which nothing of the user's may have changed."""
    variables = {"PLAYHEAD_NAMESPACES": "0"} if request.param == "plain" else {}
    need(variables or (may_mount({}, tmp_path) and may_seal({})), "no namespaces are allowed")

    def users_files():
        folders = recorded.project, recorded.top / "repository"
        sessions = [path.read_bytes() for path in recorded.user.home.glob(recorded.setup.sessions)]
        assert sessions
        return [contents(each, skip=[".playhead"]) for each in folders], sorted(sessions)

    def run(*arguments, user=recorded.user, folder=recorded.project, **options):
        before = users_files()
        recorded.provider.requests.clear()
        done = user.with_agent(*arguments, folder=folder, **variables, **options)
        assert users_files() == before
        assert recorded.user.notes.read_text() == "Tidied\n"
        return done

    return run


def said_by_playhead(text):
    return [line for line in text.splitlines() if line.startswith("playhead:")]


def test_a_recording_works_in_the_real_folder_and_holds_no_noise_or_key(recorded):
    user, project = recorded.user, recorded.project
    assert user.sh("git log --format=%s", project).split() == ["Later", "Tidy", "First"]
    assert user.notes.read_text() == "Tidied\n"
    assert len(said_by_playhead(recorded.said)) == 1, recorded.said
    [run] = json.loads(user.playhead("runs", "--json", folder=project).stdout)["runs"]
    assert (run["input"], run["errors"]) == (TASK, 0)
    user.playhead("export", "fix", "-o", recorded.top / "fix.jsonl", folder=project)
    assert KEY not in (recorded.top / "fix.jsonl").read_text()


def test_show_nests_the_sub_agent_and_names_the_mcp_write(recorded):
    shown = recorded.user.playhead("show", "fix", folder=recorded.project, COLUMNS="200").stdout
    nested = re.findall(r"^ *\d+ +(llm|tool) +│ ", shown, re.MULTILINE)
    assert nested[:3] == ["llm", "tool", "llm"], shown
    assert len(nested) == 3 + bool(recorded.setup.report), shown
    assert re.search(r"tool .*notes_+add_note", shown)


def test_checkout_gives_the_files_before_the_mistake(recorded, tmp_path):
    user, folder = recorded.user, tmp_path / "before"
    user.playhead("checkout", "fix", "--at", recorded.mistake, folder, folder=recorded.project)
    assert user.sh("git log --format=%s; git status -s", folder).split() == ["Tidy", "First"]
    assert (folder / "lib/app.py").read_text() == "broken\n"
    assert (folder / "logo.bin").read_bytes() == b"\0\xff\1"
    assert not (folder / "old.txt").exists()
    assert not (folder / "src").exists()


def test_it_replays_on_another_day_after_other_commits(recorded, rerun):
    recorded.user.asked_of_proxy.clear()
    said = rerun("replay", "fix").stderr
    assert (recorded.provider.requests, recorded.user.asked_of_proxy) == ([], [])
    assert not re.search("refused|drift|differ", "".join(said_by_playhead(said))), said


def test_its_tape_replays_in_a_clone_of_another_user(recorded, rerun, tmp_path):
    tape = tmp_path / "fix.jsonl"
    other = User(recorded.setup, tmp_path / "bob", recorded.provider, tmp_path / "clone")
    recorded.user.playhead("export", "fix", "-o", tape, folder=recorded.project)
    other.sh(f"git clone -q {recorded.top}/repository clone", tmp_path)
    said = rerun("replay", tape, user=other, folder=tmp_path / "clone", SHELL="/bin/sh").stderr
    assert not re.search("refused|differ", "".join(said_by_playhead(said))), said
    other.leave()
    assert (recorded.provider.requests, other.asked_of_proxy) == ([], [])
    assert not other.notes.exists()


def test_a_fork_goes_on_with_another_model(recorded, rerun, tmp_path):
    model, name = recorded.setup.other_model, tmp_path.name
    rerun("fork", "fix", "--at", recorded.mistake, "--model", model, "--name", name)
    live = recorded.provider.requests
    assert [model in each.path or each.json["model"] == model for each in live] == [True, True]
    recorded.user.playhead("checkout", name, tmp_path / "end", folder=recorded.project)
    assert (tmp_path / "end/lib/app.py").read_text() == "fixed\n"


def test_blames_trials_pass_up_to_the_mistake(recorded, rerun):
    # A whole search takes a dozen trials, so only the agent that starts fastest does one.
    is_whole = recorded.setup is SETUPS["claude"]
    options = ["--jobs", 2, "--max-calls", 200 if is_whole else 6, "--fresh", "--json"]
    check = ["--check", "grep -q fixed lib/app.py"]
    report = json.loads(rerun("blame", "fix", *check, *options).stdout)
    verdicts = {(t["step"], t["passed"]) for point in report["points"] for t in point["runs"]}
    verdicts = {(step <= recorded.mistake, passed) for step, passed in verdicts}
    assert verdicts - {(True, None)} == {(True, True), (False, False)}, report
    assert report["step"] == recorded.mistake or not is_whole, report


@pytest.mark.parametrize("name", [name for name, setup in SETUPS.items() if setup.start_job])
def test_a_replay_finds_its_own_background_command(name, tmp_path):
    setup, project = SETUPS[name], tmp_path / "project"
    with CodingProvider() as provider:
        user = User(setup, tmp_path / "ada", provider, tmp_path / "repository")
        user.sh(PROJECT, tmp_path)
        provider.coder.plan = [setup.start_job, setup.read_job]
        user.with_agent("record", "--name", "job", folder=project)
        user.with_agent("replay", "job", "--results", "strict", folder=project)
        user.leave()


@pytest.mark.parametrize(
    ("name", "elsewhere"), [("claude", False), ("claude", True), ("gemini", False)]
)
def test_a_rerun_has_the_recorded_memory_to_itself(name, elsewhere, tmp_path):
    setup, project = SETUPS[name], tmp_path / "project"
    with CodingProvider() as provider:
        user = User(setup, tmp_path / "ada", provider, tmp_path / "repository")
        user.sh(PROJECT, tmp_path)
        user.with_agent("record", folder=project)
        folder = next(user.home.glob(setup.memory)) / "memory"
        if elsewhere:
            folder, file = user.home / "notes", user.home / ".claude/settings.json"
            moved = {"autoMemoryDirectory": str(folder)}
            file.write_text(json.dumps(json.loads(file.read_text()) | moved))
        folder.mkdir(exist_ok=True)
        (folder / "MEMORY.md").write_text(f"- [Tabs](tabs.md)\n- Her key is {KEY}\n")
        (folder / "tabs.md").write_text("Ada likes tabs.\n")
        write = Call("Write" if name == "claude" else "write_file", {"content": "Spaces.\n"})
        write.arguments["file_path"] = f"{folder}/new.md"
        provider.coder.plan = [setup.shell(f"cat {folder}/tabs.md"), write]
        user.with_agent("record", "--name", "fix", folder=project)
        user.playhead("export", "fix", "-o", tmp_path / "fix.jsonl", folder=project)
        assert KEY not in (tmp_path / "fix.jsonl").read_text()
        (folder / "new.md").unlink()
        (folder / "MEMORY.md").write_text("- Learnt later.\n")
        for namespaces in "100":
            options = {"folder": project, "PLAYHEAD_NAMESPACES": namespaces}
            user.with_agent("replay", "fix", "--results", "strict", **options)
        provider.requests.clear()
        user.with_agent("fork", "fix", "--at", 4, "--name", "fork", **options)
        asked = json.dumps([each.json for each in provider.requests])
        assert ("[Tabs]" in asked, "Learnt later" in asked) == (True, False)
        user.with_agent("replay", "fork", folder=project)
        user.playhead("diff", "fix", "fork", folder=project)
        assert [each.parent for each in user.home.rglob("MEMORY.md")] == [folder]
        assert not [each for each in user.home.rglob("new.md") if ".cache" not in each.parts]
        user.leave()


@pytest.mark.parametrize("kept", ["user_memory", "skill_file"])
@pytest.mark.parametrize("name", SETUPS)
def test_a_rerun_leaves_the_users_memory_and_skills_alone(name, kept, tmp_path):
    need(may_mount({}, tmp_path), "no namespaces are allowed")
    setup, project = SETUPS[name], tmp_path / "project"
    with CodingProvider() as provider:
        user = User(setup, tmp_path / "ada", provider, tmp_path / "repository")
        user.sh(PROJECT, tmp_path)
        (file := user.home / getattr(setup, kept)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("Be kind.\n")
        (tmp_path / "remember").write_text(f"echo More >> {file}")
        provider.coder.plan = [setup.shell(f"sh {tmp_path}/remember")]
        user.with_agent("record", "--name", "fix", folder=project)
        assert file.read_text() == "Be kind.\nMore\n"
        file.write_text("Be kind.\n")
        user.with_agent("replay", "fix", folder=project)
        user.with_agent("replay", "fix", folder=project, status=2, PLAYHEAD_NAMESPACES="0")
        assert file.read_text() == "Be kind.\n"
        user.leave()


def test_gemini_is_not_run_again_on_its_own_memory_of_another_folder(tmp_path):
    with CodingProvider() as provider:
        user = User(SETUPS["gemini"], tmp_path / "ada", provider, tmp_path / "repository")
        user.sh(f"{PROJECT}\nmkdir {tmp_path}/elsewhere", tmp_path)
        options = {"folder": tmp_path / "elsewhere", "PROJECT": str(tmp_path / "repository")}
        user.with_agent("record", "--workspace", options["PROJECT"], **options)
        refused = user.with_agent("replay", status=2, PLAYHEAD_NAMESPACES="0", **options)
        assert "your own memory of" in refused.stderr
        user.leave()


def test_the_order_that_the_user_gives_opencodes_instructions_is_compared(tmp_path):
    project = tmp_path / "project"
    with CodingProvider() as provider:
        user = User(SETUPS["opencode"], tmp_path / "ada", provider, tmp_path / "repository")
        user.sh(f"{PROJECT}\necho A > ~/a.md; echo B > ~/b.md", tmp_path)
        settings = user.home / ".config/opencode/opencode.jsonc"
        settings.write_text('{"instructions": ["~/a.md", "~/b.md",]}')
        user.with_agent("record", "--name", "fix", folder=project)
        user.with_agent("replay", "fix", folder=project)
        settings.write_text('{"instructions": ["~/b.md", "~/a.md",]}')
        user.with_agent("replay", "fix", folder=project, status=3)
        user.leave()
