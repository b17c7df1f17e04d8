"""A spending cap rests on these, so none may be below what the model can write."""

import pytest

from playhead.providers.token_bounds import output_limit


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        ("gpt-4o-mini", 16_384),
        ("gpt-5-pro", 272_000),
        ("anthropic/claude-haiku-4-5", 128_000),
        ("models/gemini-2.5-pro", 65_536),
        # With no limit, the whole context window is assumed.
        ("gemini-4-argon", None),
        ("gemini-omni-1.2-flash", None),
        ("gemini-transcribe-1", None),
        ("gemini-pro-latest", None),
    ],
)
def test_the_longest_answer(model, limit):
    assert output_limit(model) == limit
