"""From one person's notices to a message. Whatever users wrote goes through `quote`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from jobbus.wording import counted, printable
from jobbus_plugins.sinks.notify.notices import Notice

Quote = Callable[[str], str]

_LONGEST_NAME = 80
_MOST_PARAGRAPHS = 20
_TASKS_NAMED = 5


class Message(NamedTuple):
    subject: str
    body: str


def for_mail(text: str) -> str:
    """A mail reader would decode an encoded word in the subject, whatever it holds."""
    return printable(text).replace("=?", "=\u200b?")


def for_chat(text: str) -> str:
    """As code, which mentions nobody in Mattermost; and with the escapes that Slack asks for."""
    escaped = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return f"`{escaped.replace('`', chr(39))}`"


def compose(notices: Sequence[Notice], left_out: int, quote: Quote) -> Message:
    """Warnings come first, then endings that went wrong. Like tasks share a paragraph."""
    alike: defaultdict[tuple[str, ...], list[Notice]] = defaultdict(list)
    for it in notices:
        alike[it.cluster, it.array or it.job_id, it.headline].append(it)
    groups = sorted(alike.values(), key=lambda its: _rank(its[0]))
    titles = [_title(its, quote) for its in groups]
    paragraphs = [
        "\n".join([title, *(f"  {line}" for line in _details(its, quote))])
        for title, its in zip(titles, groups[:_MOST_PARAGRAPHS], strict=False)
    ]
    if left_out := left_out + sum(it.tasks for its in groups[_MOST_PARAGRAPHS:] for it in its):
        paragraphs.append(f"And {counted(left_out, 'more event')}: see `jobbus tail`.")
    subject = titles[0] + f", and {len(titles) - 1:,} more" * (len(titles) > 1)
    return Message(subject, "\n\n".join(paragraphs))


def _rank(notice: Notice) -> tuple[bool, bool]:
    return notice.topic == "job_ended", notice.headline == "has completed"


def _title(notices: list[Notice], quote: Quote) -> str:
    first, tasks = notices[0], sum(it.tasks for it in notices)
    if not first.job_id:
        return first.headline
    name = first.job_name[:_LONGEST_NAME] + "..." * (len(first.job_name) > _LONGEST_NAME)
    job_id = first.array if first.array and tasks > 1 else first.job_id
    what = quote(f"{job_id} ({name})" if name else job_id)
    where = f" on {printable(first.cluster)}" * (first.cluster != "default")
    if first.array and tasks > 1:
        return f"Array {what}{where}: each of {tasks:,} tasks {first.headline}"
    return f"Job {what}{where} {first.headline}"


def _details(notices: list[Notice], quote: Quote) -> Iterator[str]:
    example = max(notices, key=lambda it: len(it.details))
    if len(notices) > 1 and example.array:
        named = ", ".join(it.job_id for it in notices[:_TASKS_NAMED])
        yield f"Tasks: {quote(named)}" + ", ..." * (len(notices) > _TASKS_NAMED)
        if example.details:
            yield f"For example, {quote(example.job_id)}:"
    # Only a digest's lines hold what users wrote.
    yield from map(printable if example.job_id else quote, example.details)
