"""An HTTP server on loopback, for the faults that real ones cannot be made to show."""

import copy
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        parts = urlsplit(self.path)
        self.route, self.query = parts.path, dict(parse_qsl(parts.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.stub.requests.append(copy.copy(self))  # a connection keeps its handler
        self.server.stub.answer(self)

    do_POST = do_PUT = do_GET  # noqa: N815 - http.server's names

    def reply(self, body, status=200, headers=None):
        """Send bytes as they are, and anything else as JSON."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class HttpStub:
    """`answer(request)` gets a `Handler`, and may be replaced at any time."""

    def __init__(self, answer, tls=None, socket_path=None):
        self.answer = answer
        self.requests = []
        self.closing = threading.Event()
        """An answer that should hang can wait for this."""
        if socket_path:
            self._server = socketserver.ThreadingUnixStreamServer(str(socket_path), Handler)
            self.url = f"unix://{socket_path}"
        else:
            self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
            self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_address[1]}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.stub = self
        self._server.daemon_threads = True
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
