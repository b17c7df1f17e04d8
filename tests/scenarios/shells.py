"""The four ways to record and replay the agent. Each tells how it ended: in a word."""

import os
from pathlib import Path
from unittest import mock

import playhead
from tests.scenarios import agent
from tests.support.warm import COMMANDS, PLAYHEAD
from tests.support.wire import exported

PASSED, MISMATCH, FAILED = "passed", "mismatch", "failed"


class CommandLine:
    def __init__(self, project, server):
        pass

    def record(self):
        return self._run("record", "--name", "run")

    def replay(self, loose=False, **lists):
        flags = [word for name in lists for each in lists[name] for word in (f"--{name}", each)]
        return self._run("replay", "run", *flags, *["--loose"] * loose)

    def tape(self):
        return exported("run")

    def _run(self, *arguments):
        root = Path(__file__).parents[2]
        code = f"import sys; sys.path.append({str(root)!r}); from tests.scenarios import agent"
        Path("start.py").write_text(f"{code}; agent.run()")
        environment = {name: os.environ[name] for name in os.environ.keys() - {"PYTHONPATH"}}
        words = [PLAYHEAD, *arguments, "--", *COMMANDS.command(Path("start.py").absolute())]
        status = COMMANDS.run(words, environment, Path.cwd()).returncode
        return {0: PASSED, 3: MISMATCH, 1: FAILED}[status]


class Block(CommandLine):
    def record(self):
        return self._within(playhead.record("run"))

    def replay(self, **options):
        return self._within(playhead.replay("run", **options))

    def _within(self, block):
        try:
            with block:
                agent.run()
        except playhead.TapeMismatch:
            return MISMATCH
        except playhead.RecordingError:
            return FAILED
        return PASSED


class Pytest:
    def __init__(self, project, server):
        self._project = project

    def record(self):
        return self._run({}, "--tape=new")

    def replay(self, **options):
        return self._run(options)

    def tape(self):
        """None unless the test passed."""
        return self._project.tapes().get("test_a/test.jsonl")

    def _run(self, options, *flags):
        test = f"@pytest.mark.tape(**{options})\ndef test(): agent.run()"
        self._project.write("test_a.py", f"from tests.scenarios import agent\n{test}")
        ran = self._project.pytest(*flags)
        return MISMATCH if "--tape=update" in ran.out else FAILED if ran.status else PASSED


class Server:
    def __init__(self, project, server):
        self._client = server()

    def record(self):
        """A server cannot fail its agent, so the agent's own errors decide."""
        self._run(self._client.create_recording("run"))
        self._client.end_run("run", "success")
        return FAILED if "too_large" in Path("heard.json").read_text() else PASSED

    def replay(self, loose=False, **lists):
        made = self._client.create_replay("run", mode="loose" if loose else "strict", **lists)
        self._run(made)
        status = self._client.replay_status(made.id)
        failed = status.diverged or status.exhausted_calls or status.owed
        return MISMATCH if failed and not loose else PASSED

    def tape(self):
        return self._client.export_run("run").decode()

    def _run(self, made):
        with mock.patch.dict(os.environ, self._client.environment(made)):
            agent.run()
