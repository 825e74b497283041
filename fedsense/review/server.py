"""Serving the page on loopback, to whoever has the token in its address."""

import hmac
import json
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pydantic import ConfigDict, ValidationError, validate_call

from common.errors import FedsenseError
from fedsense.review.desk import Desk

STATIC = Path(__file__).with_name("static")
FILES = {
    "": ("index.html", "text/html"),
    **{name: (name, "text/javascript") for name in ("review.js", "uPlot.iife.min.js")},
    **{name: (name, "text/css") for name in ("review.css", "uPlot.min.css")},
}
CALLS = ("study", "person", "view", "marks", "label", "undo", "offer")
MOST_BYTES = 4096
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ReviewServer(ThreadingHTTPServer):
    def __init__(self, desk: Desk, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        strict = validate_call(config=ConfigDict(allow_inf_nan=False))
        self.calls = {name: strict(getattr(desk, name)) for name in CALLS}
        self.token = secrets.token_urlsafe(24)
        self.hosts = [f"{name}:{self.server_port}" for name in ("127.0.0.1", "localhost")]

    @property
    def address(self) -> str:
        return f"http://{self.hosts[0]}/{self.token}/"


class Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 60

    def _name(self) -> str | None:
        """Return what is asked for. Another site that points its name here, or posts here, gets nothing."""
        token, slash, name = self.path.removeprefix("/").partition("/")
        host = self.headers.get("Host")
        origin = self.headers.get("Origin", f"http://{host}" if self.command == "GET" else None)
        is_ours = host in self.server.hosts and origin == f"http://{host}"
        has_token = slash and hmac.compare_digest(token.encode(), self.server.token.encode())
        return name if is_ours and has_token else None

    def _send(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(content))}
        for name, value in (HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content)

    def _refuse(self) -> None:
        self._send(
            HTTPStatus.FORBIDDEN, "text/plain", b"Open the address that `fedsense review` has printed."
        )

    def do_GET(self) -> None:
        name = self._name()
        if name is None or name not in FILES:
            return self._refuse()
        file, kind = FILES[name]
        return self._send(HTTPStatus.OK, kind, (STATIC / file).read_bytes())

    def do_POST(self) -> None:
        name = self._name()
        length = self.headers.get("Content-Length", "")
        if name is None or name not in CALLS or not length.isdecimal() or int(length) > MOST_BYTES:
            return self._refuse()
        status = HTTPStatus.BAD_REQUEST
        try:
            answer = self.server.calls[name](**json.loads(self.rfile.read(int(length))))
            status = HTTPStatus.OK
        except (FedsenseError, OSError) as error:
            answer = {"error": str(error)}
        except (ValidationError, ValueError, TypeError):
            answer = {"error": "The request is not valid."}
        return self._send(status, "application/json", json.dumps(answer).encode())

    def log_message(self, *_: object) -> None:
        """An address holds the token."""
