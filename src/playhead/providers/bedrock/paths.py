"""A Bedrock path names the model, and whether the answer is streamed."""

import re

ACTION = r"(?:converse(?:-stream)?|invoke(?:-with-response-stream)?|count-tokens)"
# An ARN holds a slash, which not every client escapes.
MODEL_IN_PATH = re.compile(rf"(?<=/model/)[^?]+(?=/{ACTION}(?:\?|$))")


def whole_path(path: str) -> str:
    return re.sub(r"(-with-response)?-stream(?=\?|$)", "", path)
