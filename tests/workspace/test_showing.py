"""Where a step's change to the files is shown."""

import json

from tests.workspace.test_workspace import record


def test_show_diff_and_a_page_say_how_the_files_changed(run, tmp_path):
    record(run, ["echo '<b>fixed' > src/app.py; rm notes.txt"])
    fork = run("fork", "fix", "--at", 0, "--name", "other", steps=["echo worse > src/app.py"])
    assert fork.returncode == 0, fork.stderr

    listing = [line.split() for line in run("show", "fix", agent=None).stdout.splitlines()]
    assert ["file", "changed", "src/app.py", "+1", "-1"] in listing
    assert ["file", "deleted", "notes.txt", "+0", "-1"] in listing
    assert "  -broken\n  +<b>fixed\n" in run("show", "fix", "--step", 1, agent=None).stdout
    steps = json.loads(run("show", "fix", "--json", agent=None).stdout)["steps"]
    paths = [[each["path"] for each in step["files"]] for step in steps]
    assert paths == [[], ["notes.txt", "src/app.py"], []]

    diff = run("diff", "fix", "other", agent=None).stdout
    assert "notes.txt  deleted only in fix\n" in diff
    assert "changed in fix (-), changed in other (+)\n  @@ -1 +1 @@\n  -<b>fixed\n  +worse" in diff

    run("export", "fix", "-o", page := tmp_path / "fix.html", agent=None)
    assert "+&lt;b&gt;fixed" in page.read_text()
    assert "<b>fixed" not in page.read_text()


def test_runs_with_the_same_steps_differ_by_their_files(run):
    record(run, steps := ["echo $$ > pid"])
    run("fork", "fix", "--at", 0, "--name", "again", steps=steps)
    diff = run("diff", "fix", "again", "--json", agent=None)
    found = json.loads(diff.stdout)
    assert (diff.returncode, found["first_divergence"]) == (1, None)
    assert [(each["path"], each["a"], each["b"]) for each in found["files"]] == [
        ("pid", "added", "added")
    ]
