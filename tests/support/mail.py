"""A real SMTP server on loopback."""

import email.policy
import socket
from email import message_from_bytes

from aiosmtpd.controller import Controller


class MailServer:
    """`refusals` has the answer to give for a recipient."""

    def __init__(self, **options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.mails, self.refusals, self._options, self._server = [], {}, options, None

    def start(self):
        self._server = Controller(
            self, "127.0.0.1", self.port, ready_timeout=30, server_hostname="mail", **self._options
        )
        self._server.start()
        return self

    def close(self):
        if self._server:
            self._server.stop()

    def to(self, address):
        return [it for it in self.mails if it["X-Envelope"] == address]

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        mail = message_from_bytes(envelope.content, policy=email.policy.default)
        mail["X-Envelope"] = ",".join(envelope.rcpt_tos)
        self.mails.append(mail)
        return "250 OK"
