"""A marked test whose client has no hook does not pass on live calls."""


def test_its_recording_warns_and_its_replay_fails(project, steady):
    project.write(
        "test_a.py",
        """
        import contextlib
        from tests.sdk import bare_clients as bare

        @pytest.mark.tape
        def test_bare():
            at = bare.address(os.environ["OPENAI_BASE_URL"])
            with contextlib.suppress(OSError):
                bare.by_socket(at, bare.request("/v1/chat/completions"))
        """,
    )
    recorded = project.pytest("--tape=new")
    assert "were not recorded, and a replay will refuse them" in recorded.section, recorded.out
    replayed = project.pytest()
    assert (replayed.status, len(steady.requests)) == (1, 1), replayed.out
    assert "was not sent: no hook covers" in replayed.out
