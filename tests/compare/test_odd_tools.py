import pytest

from fuzz.targets import CONVERSE, OLLAMA, PATHS, requests


@pytest.mark.parametrize("path", [CONVERSE, OLLAMA[0]])
def test_a_tool_that_is_no_object_is_shown_and_compared(path):
    body = b'{"tools":[1],"toolConfig":{"tools":[1]},"messages":[{"role":"user"}]}'
    requests(bytes([PATHS.index(path)]) + body)
