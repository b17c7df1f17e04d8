"""Large suites keep their cassettes gzipped."""

import gzip

from tests.importers.files import cassette, imported, interaction, names
from tests.support.wire import command


def packed(path, data):
    path.write_bytes(gzip.compress(data))
    return path


def test_they_are_read_and_other_archives_skipped(tmp_path):
    plain = cassette(tmp_path / "plain.yaml", interaction("a")).read_bytes()
    (folder := tmp_path / "saved").mkdir()
    packed(folder / "test_chat.yaml.gz", plain)
    packed(folder / "other.tar.gz", bytes(1000))
    assert "1 imported, 1 skipped" in imported(folder)
    assert names() == ["test_chat"]


def test_one_that_is_cut_or_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    plain = cassette(tmp_path / "plain.yaml", interaction("a")).read_bytes()
    (cut := tmp_path / "cut.yaml.gz").write_bytes(gzip.compress(plain)[:-12])
    assert "it cannot be unpacked: it ends early" in command("import", cut).err
    monkeypatch.setenv("PLAYHEAD_MAX_IMPORT_MIB", "1")
    large = packed(tmp_path / "large.yaml.gz", plain + b"\n" * 2**20)
    assert "PLAYHEAD_MAX_IMPORT_MIB" in command("import", large).err
    assert names() == []
