"""Finds a credential that prose states, as in "the API key is X" or "**Password:** X"."""

import re
from itertools import pairwise

from playhead.secrets import rules

# A bare "key", "token" or "secret" is too often something else.
_STATEMENT = re.compile(
    r"""(?ix)(?<![\w"'./-])
    (pass(?:word|phrase)|client\ secret|(?:api|access|secret|private)[ -]key
      |(?:api|access|auth|bearer|refresh|session)[ -]token)
    (?:\ (?:for|to)(?:\ [^\s:]{1,60}+){1,4}?)?
    (?:\*\*)?(?:\ (?:is|was)(?:\ now)?:?|:)(?:\*\*)?[ \n]{1,2}+
    (?:\*\*)?[`"'“]?([\w!#$%&*+./=?@^|~-]{8,}+)""",
    re.ASCII,
)
_CODE = re.compile(r"(?s)```.*?(?:```|\Z)")
# In a text with no spaces or capitals. Each begins with a literal, which is quick to look for.
_QUICK = [
    re.compile(word + rb"(?:is|was|for|to)")
    for word in (rb"ss(?:word|phrase)", rb"k(?:ey|en)", rb"cret")
]
_KINDS = str.maketrans(
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", "a" * 26 + "A" * 26 + "0" * 10
)


def may_hold_one(folded: bytes) -> bool:
    return any(each.search(folded) for each in _QUICK)


def credentials_in(text: str) -> dict[str, str]:
    """Each value, with the name of a field that would hold it."""
    found: dict[str, str] = {}
    if " " not in text:
        return found  # Such as an image.
    for label, word in _STATEMENT.findall(_CODE.sub("", text) if "```" in text else text):
        value, name = word.removesuffix(".").removesuffix("**"), re.sub("[ -]", "_", label.lower())
        if name.startswith("pass"):
            is_telling = rules.is_telling_password(value)
        else:
            is_telling = rules.is_telling_key(value, rules.SHORTEST_KEY)
        if is_telling and _looks_random(value) and not rules.is_example(value):
            found[value] = name
    return found


def _looks_random(value: str) -> bool:
    """Unlike the name of an algorithm or a variable, such as Argon2id or oauth2Token."""
    kinds = value.translate(_KINDS)
    if "0" not in kinds or "a" not in kinds.lower():
        return False
    turns = (
        sum(pair not in ("aa", "AA", "00", "Aa") for pair in map("".join, pairwise(part)))
        for part in re.split(r"[-_./]", kinds)
    )
    return max(turns) > 2 or bool(re.search(r"[!#$%&@^]", value))
