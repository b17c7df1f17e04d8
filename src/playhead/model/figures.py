"""Counts, money and time, as both the terminal and the console show them."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens(number: int | None) -> str:
    return "unknown tokens" if number is None else count(number, "token")


def dollars(amount: float | None, unknown: str = "-") -> str:
    if amount is None:
        return unknown
    if 0 < amount < 0.0000005:
        return "<$0.000001"
    return f"${amount:,.{2 if amount == 0 or amount >= 1 else 4 if amount >= 0.001 else 6}f}"


def duration(nanoseconds: int) -> str:
    seconds = nanoseconds / 1e9
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def named_steps(indexes: list[int], most: int = 8) -> str:
    listed = ", ".join(map(str, indexes[:most]))
    more = f" and {len(indexes) - most} more" if len(indexes) > most else ""
    return f"step{'s' * (len(indexes) > 1)} {listed}{more}"


def some_of(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
