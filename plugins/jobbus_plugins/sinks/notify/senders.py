"""Sending one message, by mail or to a webhook. A target that fails raises PluginError."""

import smtplib
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from http import HTTPStatus
from urllib.parse import urlsplit

import msgspec

from jobbus.plugin import Deadline, HttpClient, HttpError, PluginError, Url, read_token
from jobbus_plugins.sinks.notify.messages import compose, for_chat, for_mail
from jobbus_plugins.sinks.notify.notices import Notice
from jobbus_plugins.sinks.notify.settings import Smtp, Webhook

_SECONDS = 10
_FIRST_PERMANENT_CODE, _LOGIN_NEEDED = 500, 530
_LONGEST_TEXT = 3500
"""ntfy takes 4,096 bytes."""
_ABOUT_THE_BODY = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


class RefusedError(PluginError):
    """The target works, but will not take this message."""

    def __init__(self, why: str, for_good: bool) -> None:
        super().__init__(why)
        self.for_good = for_good


class Mailer:
    quote = staticmethod(for_mail)

    def __init__(self, settings: Smtp) -> None:
        self._settings = settings
        self.name = f"the mail server {settings.address}"

    def check(self) -> None:
        with self._connected():
            pass

    def send(self, recipient: str, user: str, notices: Sequence[Notice], left_out: int) -> None:
        subject, body = compose(notices, left_out, for_mail)
        sender, mail = self._settings.from_address, EmailMessage()
        mail["From"], mail["To"], mail["Subject"] = sender, recipient, f"[jobbus] {subject}"
        mail["Date"], mail["Auto-Submitted"] = formatdate(localtime=True), "auto-generated"
        mail["Message-ID"] = make_msgid(domain=sender.rpartition("@")[2])
        whose = f"\n\nThis is about the jobs of {for_mail(user)}." * bool(user)
        mail.set_content(f"{body}{whose}\n", cte="quoted-printable")
        with self._connected() as server:
            try:
                server.send_message(mail, sender, [recipient])
            except smtplib.SMTPRecipientsRefused as error:
                raise _refusal(recipient, *error.recipients[recipient]) from None
            except smtplib.SMTPDataError as error:
                raise _refusal(recipient, error.smtp_code, error.smtp_error) from None

    @contextmanager
    def _connected(self) -> Iterator[smtplib.SMTP]:
        settings, own_name = self._settings, socket.gethostname()
        host, port = settings.address.host, settings.address.port
        try:
            tls = ssl.create_default_context(cafile=settings.ca_file)
            if settings.encryption == "tls":
                server: smtplib.SMTP = smtplib.SMTP_SSL(
                    host, port, own_name, timeout=_SECONDS, context=tls
                )
            else:
                server = smtplib.SMTP(host, port, own_name, timeout=_SECONDS)
            with closing(server):
                if settings.encryption == "starttls":
                    server.starttls(context=tls)
                if settings.user:
                    password = read_token(settings.password, settings.password_file, "password")
                    server.login(settings.user, password or "")
                yield server
                with suppress(OSError):  # it has the message by now
                    server.quit()
        except OSError as error:
            raise PluginError(f"cannot use {self.name}: {error}") from None


def _refusal(recipient: str, code: int, said: bytes | str) -> PluginError:
    """A server that wants a login, or will not relay, can be put right before a message is lost."""
    text = said.decode(errors="replace") if isinstance(said, bytes) else said
    if code == _LOGIN_NEEDED:
        return PluginError(f"the mail server refuses all mail: {code} {text}")
    for_good = code >= _FIRST_PERMANENT_CODE and "relay" not in text.lower()
    return RefusedError(f"mail to {recipient}: {code} {text}", for_good)


class Poster:
    quote = staticmethod(for_chat)

    def __init__(self, webhook: Webhook) -> None:
        self._url = url = urlsplit(webhook)
        self._path = (url.path or "/") + f"?{url.query}" * bool(url.query)
        self.name = f"the webhook at {url.netloc}"

    def check(self) -> None:
        port = self._url.port or (443 if self._url.scheme == "https" else 80)
        try:
            socket.create_connection((self._url.hostname, port), _SECONDS).close()
        except OSError as error:
            raise PluginError(f"cannot reach {self.name}: {error}") from None

    def send(self, recipient: str, user: str, notices: Sequence[Notice], left_out: int) -> None:
        text = (
            f"Jobs of {for_chat(user)}\n" * bool(user) + compose(notices, left_out, for_chat).body
        )
        if len(whole := text.encode()) > _LONGEST_TEXT:  # at a line's end, to leave no quote open
            text = whole[:_LONGEST_TEXT].rpartition(b"\n")[0].decode() + "\n..."
        try:
            self._post(text, [msgspec.Raw(it.event) for it in notices if it.event])
        except RefusedError:
            self._post(text, [])

    def _post(self, text: str, events: list[msgspec.Raw]) -> None:
        body = msgspec.json.encode({"text": text, "events": events})
        headers = {"Content-Type": "application/json"}
        try:
            with (
                closing(HttpClient(Url(f"{self._url.scheme}://{self._url.netloc}"))) as client,
                client.request(
                    self._path, Deadline(_SECONDS), method="POST", headers=headers, body=body
                ),
            ):
                pass
        except HttpError as error:  # its answer could quote any part of the URL
            problem = f"{self.name} answered {error.status}"
            is_this_message = error.status in _ABOUT_THE_BODY
            raise RefusedError(problem, True) if is_this_message else PluginError(problem) from None
        except PluginError as error:
            raise PluginError(
                str(error).replace(self._path, "/...") if self._path != "/" else str(error)
            ) from None
