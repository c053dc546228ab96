"""Changes to an input that keep most of its structure."""

import re

_NUMBER = re.compile(rb"\d+")
_WORD = re.compile(rb"[A-Za-z_]+")
_EDGES = [
    *(b"%d" % (2**bits + offset) for bits in (0, 8, 32, 63, 64) for offset in (-1, 0)),
    *(b"9" * digits for digits in (3, 6, 9, 12, 18, 19, 20, 400)),
    *(b"-1", b"007", b"0.5", b"1e999", "٣".encode()),
]
_ODD = [b"\0", b"\xff", b"\n", b"\r", b'"', b"\\", b" ", "\u2028".encode(), "²".encode()]


def mutate(data, words, random):
    start = random.randint(0, len(data))
    end = min(len(data), start + random.choice([1, 2, 8, 60]))
    match random.randrange(8):
        case 0:
            return _replace_one(_NUMBER, data, random.choice(_EDGES), random)
        case 1:  # all at once, so that a count stays within its total
            return _NUMBER.sub(random.choice(_EDGES), data[:end]) + data[end:]
        case 2:
            return _replace_one(_WORD, data, random.choice(words), random)
        case 3:
            return data[:start] + random.choice(words) + data[start:]
        case 4:
            return data[:start] + random.choice(_ODD) + data[start:]
        case 5:
            return data[:start] + data[end:]
        case 6:
            return data[:start] + data[start:end] * random.choice([2, 3, 40]) + data[end:]
        case _:
            return data[:start] + random.randbytes(1) + data[start + 1 :]


def _replace_one(pattern, data, new, random):
    found = pattern.search(data, random.randint(0, len(data))) or pattern.search(data)
    return data[: found.start()] + new + data[found.end() :] if found else data + new
