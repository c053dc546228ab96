"""Figures and users' text, as they are shown to people."""

MIB, GIB = 1 << 20, 1 << 30


def counted(number: float, noun: str) -> str:
    return f"{round(number, 3):,.12g} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.{2 if seconds < 10 else 1}f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest}s" if rest else f"{minutes}m"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes}m" if minutes else f"{hours}h"


def size(count: float) -> str:
    if count < GIB - MIB / 2:
        return f"{max(1, round(count / MIB))} MiB"
    return f"{count / GIB:.1f}".removesuffix(".0") + " GiB"


def printable(line: str) -> str:
    """Names and errors are users' text, which must not forge a line or steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
