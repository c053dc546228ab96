"""The `notify` sink's settings."""

import re
import socket
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from msgspec import field

from jobbus.model import Outcome
from jobbus.plugin import Address, NameKind, Secret, Settings, SinkSettings, Span, doc

Topic = Literal[
    "job_stalled",
    "job_will_miss_limit",
    "job_loss_not_finite",
    "job_gpus_idle",
    "job_near_memory_limit",
    "job_ended",
    "weekly_digest",
]
USER = "{user}"
_ADDRESS = re.compile(r"[\w.+-]+(@[\w-]+(\.[\w-]+)*)?", re.ASCII)
_SMTPS_PORT = 465


def is_an_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text))


class Webhook(Secret):
    """Whoever has a webhook's URL can post to it."""

    @classmethod
    def parse(cls, text: str) -> Self:
        whole, url = cls(text), urlsplit(text)
        is_plain = text.isascii() and text.isprintable() and " " not in text
        if not (is_plain and url.scheme in ("http", "https") and url.hostname) or url.username:
            raise ValueError("expected a URL that starts with https://, and has no login")
        if url.port == 0:
            raise ValueError("its port cannot be 0")
        return whole


class Smtp(Settings, frozen=True, kw_only=True):
    address: Annotated[Address, doc("The mail server.")] = Address("localhost", 25)
    sender: Annotated[str | None, doc("Default: `jobbus@` this host.")] = field(
        name="from", default=None
    )
    security: Annotated[
        Literal["starttls", "tls", "none"] | None,
        doc("Default: `tls` on port 465, `none` on loopback, and else `starttls`."),
    ] = None
    ca_file: Annotated[Path | None, doc("Default: the system's CAs.")] = None
    user: Annotated[str | None, doc("The name to log in with.")] = None
    password: Annotated[Secret | None, doc("Its password, such as `${PASSWORD}`.")] = None
    password_file: Annotated[Path | None, doc("A file that holds it, read at each use.")] = None

    def __post_init__(self) -> None:
        if self.sender and not is_an_address(self.sender):
            raise ValueError("`from` must be a plain address, such as jobbus@example.org")
        if bool(self.user) != bool(self.password or self.password_file):
            raise ValueError("`user` goes with `password_file` or `password`: set both, or neither")
        if self.user and self.security == "none" and not self.address.on_loopback:
            raise ValueError("with `security: none` the password would be sent unencrypted")

    @property
    def from_address(self) -> str:
        return self.sender or f"jobbus@{socket.gethostname()}"

    @property
    def encryption(self) -> str:
        usual = "none" if self.address.on_loopback else "starttls"
        return self.security or ("tls" if self.address.port == _SMTPS_PORT else usual)


class Rule(Settings, frozen=True, kw_only=True):
    events: Annotated[tuple[Topic, ...], doc("Default: all but `weekly_digest`.")] = tuple(
        it for it in get_args(Topic) if it != "weekly_digest"
    )
    outcomes: Annotated[tuple[Outcome, ...], doc("Of `job_ended`, only these.")] = ()
    users: Annotated[tuple[str, ...], doc("Patterns: only these users' jobs.")] = ()
    except_users: Annotated[tuple[str, ...], doc("Patterns: not these users' jobs.")] = ()
    mail: Annotated[str | None, doc("An address, in which `{user}` is the job's owner.")] = None
    webhook: Annotated[Webhook | None, doc("A URL to post to. It is a secret.")] = None

    def __post_init__(self) -> None:
        if not (self.mail or self.webhook):
            raise ValueError("give `mail` or `webhook`. Is a variable empty?")
        if self.mail and not is_an_address(self.mail.replace(USER, "alice")):
            raise ValueError(f"`mail` must be one address, such as {USER}@example.org")
        if self.outcomes and "job_ended" not in self.events:
            raise ValueError("`outcomes` needs `job_ended` in `events`")


class NotifySettings(SinkSettings, frozen=True, kw_only=True):
    rules: Annotated[tuple[Rule, ...], doc("Who is told of what.")] = ()
    smtp: Annotated[Smtp, doc("How mail is sent.")] = Smtp()
    group_wait: Annotated[
        Span, doc("How long a message waits for more about the same person's jobs.")
    ] = Span(30)
    min_interval: Annotated[
        Span, doc("The least time between two messages to one recipient about one person.")
    ] = Span(300)

    def names_needed(self) -> dict[str, NameKind]:
        by_name = (it.users or it.except_users or USER in (it.mail or "") for it in self.rules)
        return {"rules": "users"} if any(by_name) else {}


def target_name(webhook: Webhook) -> str:
    """It outlasts a change in the order of the rules, and gives nothing of the URL away."""
    return f"webhook-{sha256(webhook.encode()).hexdigest()[:6]}"
