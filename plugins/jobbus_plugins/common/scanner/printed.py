"""The counts in lines that people print themselves, such as `Epoch 3/10 step 120/500`."""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from jobbus_plugins.common.scanner.search import expression
from jobbus_plugins.common.scanner.text import plain
from jobbus_plugins.common.scanner.titles import part_named_by, without_prefix

Kind = Literal["fold", "epoch", "step", "part", "bare", "unknown"]
"""A `fold` is any repeat of the whole training. A `part` is of an evaluation, or of loading. A
`bare` count has no word to say what it counts, and an `unknown` one has a word that is not ours."""

_FOLDS = "fold|trial|seed|repeat|repetition|replicate|run|experiment|stage|phase"
_NOT_IN_A_TITLE = r"(?:[^%\n]|%[^|\n])*%?$"
"""Frames of tqdm's bars are read elsewhere."""
_ANY_COUNT = (
    r"\d ?(?:(?:/|of|out of) *\d+(?: ?$|[^\d \n]| [^\[\n]| \[[ \d]+[^\d:\n])|%(?:$|[^|\n]))"
    + _NOT_IN_A_TITLE
)
_ANY_EPOCH = r'(?i)\bep(?:och)?"?[ :=#\[(]+(?:train\) +\[)?\d' + _NOT_IN_A_TITLE
_ANY_FOLD = rf"(?i)\b(?:(?:{_FOLDS})[ :=#\[(]+\d+\]? ?(?:/|of) ?|fold[ :=#\[(]+)\d{_NOT_IN_A_TITLE}"
ANY_STEP = r'(?i)(?:\b|global_)(?:step|iter|iteration)"?[ :=]+\d' + _NOT_IN_A_TITLE
REGEXES = (_ANY_COUNT, ANY_STEP, _ANY_EPOCH, _ANY_FOLD)

_INTEGER = rb"\d{1,12}+(?:,\d{3}(?!\d))*+"
_COUNT = re.compile(
    rb"""(?<![\w/.,+-])(?<!\d:)(?:
        (?P<done>%s)[ ]?(?:/|of|out[ ]of)[ ]*(?P<total>%s)(?![/%%]|[.:]\d|[ ]?[kmgt]i?b\b)
        | (?P<percent>\d{1,3}(?:\.\d+)?)[ ]?%%
        | (?P<number>\d{1,9}+)(?![/%%]|[.:]\d)
    )"""
    % (_INTEGER, _INTEGER),
    re.VERBOSE,
)
_WORDS = re.compile(rb"[a-z]+")
_WORDS_AFTER = re.compile(rb"(?: [a-z]+\b(?![=:]| \d)){1,2}")
_BEFORE_THE_LABEL = re.compile(rb"\A.*(?:[,|;\d]|\b(?:nan|inf)\b)")
_FOLD_WORDS = frozenset(_FOLDS.encode().split(b"|"))
_UNEQUAL = (b"stage", b"phase")
_EPOCH_WORDS = frozenset([b"epoch", b"epochs", b"ep"])
_NUMBERED = _EPOCH_WORDS | {b"fold", b"step", b"iter", b"iteration"}
"""What is taken with no total."""
_PROGRESS = re.compile(rb"progress|process(?:ed|ing)|completed?|finished|done")
_STEP_WORD = re.compile(
    rb"(?:(?:time)?step|it(?:er(?:ation)?|r)?|(?:mini)?batch|update|episode|generation|round|cycle"
    rb"|sweep|frame|file|sample|item|chunk|image|record|row|epoch)(?:e?s)?|" + _PROGRESS.pattern
)
_NO_PROGRESS = re.compile(
    rb"\w*(?:acc|accuracy|rank)|(?:correct|top|score|precision|recall|error|wrong|hit|success|pass"
    rb"|fail|util|usage|mem|ram\b|disk|attempt|retr|patience|early|counter|best|date|version)\w*"
    rb"|(?:gpu|cpu|device|node|worker|thread|host|replica|proc|process|shard|try|loss|lr)s?"
)
_RESULT = re.compile(
    rb"(?:loss|acc|err|score|mse|auc|f1)\w*\W{1,4}\d|\b(?:done|finished|completed?|took|ended)\b"
)
_UNDER_WAY = re.compile(rb"\b(?:step|iter|iteration|batch|it)\W{1,3}\d")
_REFERS_BACK = frozenset([b"best", b"at", b"from", b"until", b"after", b"start", b"max", b"num"])
_OTHER_SPELLINGS = re.compile(rb"epoch\(train\)|\btrain:(?= \d+ \[)")
"""Of the word epoch: MMEngine's and timm's."""
_NOT_THE_WORK = re.compile(
    rb"\b(?:building|compiling|linking|nvcc|installing|copying|equilibrat)"
    rb"|evaluator|\(val\)|\w\.o\b|xfr#|: run "
)
_OF_A_CHECKPOINT = re.compile(rb"checkpoint|\b(?:loaded|loading|resum|restor)")
_AFTER_A_BARE_PERCENTAGE = re.compile(rb"[^a-z]*(?:$|eta\b|elapsed|left|remaining)")
_TO_END_OF_FRAME = re.compile(rb"\A.*\d\w{0,20} \[[\d:]+[<,][^\]]*\]")
_OTHERS_LINES = re.compile(rb"%\||s/step|#(?:argo|jobbus)\b")
_YOLO_TITLE = re.compile(rb" *(\d+/\d+) +[\d.]+G ")
_LINES_TRIED = 16
_LONGEST_LABEL = 80


class Statement(Struct, frozen=True, gc=False):
    """One count in a line."""

    kind: Kind
    number: float
    total: float | None
    word: bytes = b""
    finished: bool = False
    """The line comes after the round that it numbers, and not before it or during it."""
    exact: bool = False
    """Its total is how many rounds there are, and cannot be the last one's number."""


def last_statements(lines: bytes, occurring: Container[str], counts: int) -> list[list[Statement]]:
    """Read the last `counts` lines that have a count, and the last headings, in their order."""
    found: dict[int, list[Statement]] = {}
    for regex, wanted in zip(REGEXES, (counts, counts, 1 if counts == 1 else 2, 1), strict=True):
        if regex is _ANY_EPOCH and _ends_with_an_epoch(found, lines):
            continue
        candidates = expression(regex).last_lines(lines) if wanted and regex in occurring else ()
        for at, line in islice(candidates, _LINES_TRIED):
            if at not in found:
                # A line that is printed while a bar is open comes right after its frame.
                line = _TO_END_OF_FRAME.sub(b"", line) if b" [" in line else line
                found[at] = [] if _OTHERS_LINES.search(line) else _statements(line)
            if not (wanted := wanted - bool(found[at])):
                break
    return [found[at] for at in sorted(found) if found[at]]


def _ends_with_an_epoch(found: dict[int, list[Statement]], lines: bytes) -> bool:
    last = found.get(lines.rfind(b"\n", 0, -1) + 1, ())
    return any(it.kind == "epoch" for it in last)


def headings_in_title(title: bytes) -> Iterator[Statement]:
    """Yield the fold and the epoch that a bar's title says are under way."""
    if yolo := _YOLO_TITLE.match(title := plain(title)):
        title = b"epoch " + yolo[1]
    for it in _statements(title):
        if it.kind in ("fold", "epoch"):
            yield replace(it, finished=False)


def _statements(line: bytes) -> list[Statement]:
    is_aside = bool(_NOT_THE_WORK.search(line := line.lower()))
    line = _OTHER_SPELLINGS.sub(b"epoch ", without_prefix(line))
    found: list[Statement] = []
    label_start, follows_a_score = 0, False
    for match in _COUNT.finditer(line):
        label, label_start = line[label_start : match.start()], match.end()
        if match["percent"] and found:
            continue  # it repeats a count, or is a result
        after = _WORDS_AFTER.match(line, match.end())
        label = _BEFORE_THE_LABEL.sub(b"", label[-_LONGEST_LABEL:])
        kind, word = _classify(label, after[0] if after else b"", bool(match["percent"]))
        if kind == "bare" and follows_a_score:  # as in `accuracy 45% (9/20)`
            continue
        if (
            kind == "bare"
            and match["percent"]
            and not _AFTER_A_BARE_PERCENTAGE.match(line, match.end())
        ):
            kind = None
        if kind == "epoch" and match["number"] and _OF_A_CHECKPOINT.search(line, 0, match.start()):
            kind = None
        if is_aside and kind in ("step", "bare", "unknown") and not found:
            kind = "part"
        follows_a_score = not (kind or match["number"])
        if not kind or (match["number"] and word not in _NUMBERED):
            continue
        number = float((match["done"] or match["percent"] or match["number"]).replace(b",", b""))
        total = float(match["total"].replace(b",", b"")) if match["total"] else None
        total = 100.0 if match["percent"] else None if word in _UNEQUAL else total
        if total is None or (number <= total and total > 1):
            found.append(Statement(kind, number, total, word))
    return _with_outer_count(found, line)


@lru_cache(4096)
def _classify(label: bytes, after: bytes, is_percent: bool) -> tuple[Kind | None, bytes]:
    """Judge by the words before a count, and by those after it."""
    words: list[bytes] = _WORDS.findall(label)
    word, others = b"".join(words[-1:]), words[:-1]
    if not is_percent and word in _EPOCH_WORDS | _FOLD_WORDS:
        kind: Kind = "epoch" if word in _EPOCH_WORDS else "fold"
        return None if _REFERS_BACK.intersection(others[-1:]) else kind, word
    says_progress = _PROGRESS if is_percent else _STEP_WORD
    following = [] if says_progress.fullmatch(word) else _WORDS.findall(after)
    if any(map(_NO_PROGRESS.fullmatch, (*others, word, *following))):
        return None, word
    if part_named_by(label.lstrip(b" []():-")) in ("evaluation", "load", "download"):
        return None if is_percent else "part", word
    if named := next(filter(says_progress.fullmatch, (word, *following[:1])), None):
        return "step", named
    if not word:
        return None if is_percent and following else "bare", word
    return None if is_percent else "unknown", word


def _with_outer_count(found: list[Statement], line: bytes) -> list[Statement]:
    """Of two counts in a line with no epoch, the first stands where an epoch would."""
    if any(it.total and it.kind not in ("fold", "epoch") for it in found):
        found = [it for it in found if it.total or it.kind != "step"]
    kinds = [it.kind for it in found]
    if (
        "epoch" not in kinds
        and kinds[1:2] in (["step"], ["bare"])
        and kinds[0] not in ("fold", "part")
        and found[0].total
    ):
        found[0] = replace(found[0], kind="epoch", word=found[0].word or b"round")
    headings = [it for it in found if it.kind in ("fold", "epoch")]
    if headings and headings == found and _RESULT.search(line) and not _UNDER_WAY.search(line):
        found[-1] = replace(found[-1], finished=True)
    return sorted(found, key=lambda it: (it.kind != "fold", it.kind != "epoch"))
