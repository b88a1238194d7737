"""The review's page and its data, served to this machine alone.

Every address begins with a random token. A cookie would be sent to every other port of this host too.
"""

import logging
import secrets
from collections.abc import Callable
from concurrent.futures import Future
from threading import Event, Lock, Thread, Timer
from typing import Any, cast

from flask import Flask, Response, abort, jsonify, redirect, request
from flask.typing import ResponseReturnValue
from waitress.server import create_server

from esc_cli.errors import AudioError, EscError, UsageError, cause_of
from esc_cli.review.folder import VERDICTS
from esc_cli.review.media import clip_media
from esc_cli.review.session import Session, StaleError

HOST = "127.0.0.1"

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_LARGEST_REQUEST = 4096  # bytes
_LARGEST_REPLY = 2**26  # above this, Waitress would need room in the temporary folder
_FAREWELL_SECONDS = 2


class Server:
    def __init__(self, session: Session, port: int = 0) -> None:
        self._session, self._token = session, secrets.token_urlsafe(24)
        self._ticket: str | None = secrets.token_urlsafe(24)
        self._finishing, self._told, self._summary = Event(), Event(), Future[list[str]]()
        self._refilling = Lock()
        self._trouble: str | None = None
        self.app = self._app()
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of each request that has to wait
        try:
            self._server = create_server(
                self.app,
                host=HOST,
                port=port,
                threads=8,
                max_request_body_size=_LARGEST_REQUEST,
                outbuf_overflow=_LARGEST_REPLY,
            )
        except OSError as error:
            raise UsageError(f"Port {port} cannot be used: {error.strerror}. Choose another --port.") from None
        origin = f"http://{HOST}:{cast(Any, self._server).effective_port}"
        self.address = f"{origin}/{self._token}/"
        # For the browser's command line, which other users of this machine can read. It works once.
        self.launch_address = f"{origin}/{self._ticket}/"
        Thread(target=self._server.run, daemon=True).start()

    def wait(self, finish: Callable[[], list[str]]) -> list[str]:
        """Serve until the page's Finish or Ctrl-C. Then `finish`, and tell the page how that went."""
        try:
            while not self._finishing.wait(0.25):  # on Windows, an endless wait does not hear Ctrl-C
                pass
        except KeyboardInterrupt:
            return finish()
        try:
            self._summary.set_result(finish())
        except (EscError, OSError) as error:
            self._summary.set_exception(error)
        self._told.wait(_FAREWELL_SECONDS)
        return self._summary.result()

    def _app(self) -> Flask:
        app, session, root = Flask(__name__, f"/{self._token}", "page"), self._session, f"/{self._token}/"
        app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]  # another name means a foreign site that resolves to here

        @app.before_request
        def require_token() -> ResponseReturnValue | None:
            origin, given = request.host_url, request.path.split("/")[1].encode()  # the first checks the Host header
            if self._ticket and secrets.compare_digest(given, self._ticket.encode()):
                self._ticket = None
                return redirect(root)
            if not secrets.compare_digest(given, self._token.encode()) or f"{request.origin or origin[:-1]}/" != origin:
                abort(403, "Open the address that esc review printed. It is new at each start.")
            return None

        @app.after_request
        def add_headers(response: Response) -> Response:
            response.headers.update(_HEADERS)
            return response

        @app.errorhandler(EscError)
        @app.errorhandler(OSError)
        def explain(error: Exception) -> ResponseReturnValue:
            status = 409 if isinstance(error, StaleError) else 422
            return {"error": cause_of(error), "state": self._state()}, status

        @app.get(root)
        def page() -> Response:
            return app.send_static_file("index.html")

        @app.get(f"{root}state")
        def state() -> ResponseReturnValue:
            return self._state()

        @app.get(f"{root}clips/<clip_id>")
        def media(clip_id: str) -> ResponseReturnValue:
            """Only of a clip that waits for its answer: no request names a file or a time."""
            clip = session.waiting(clip_id)
            try:
                return clip_media(clip, *session.recording(clip))
            except AudioError as error:
                raise AudioError(f"{clip.file} {error}") from None

        @app.post(f"{root}<any(answer, correct, skip, undo, choose):action>")
        def change(action: str) -> ResponseReturnValue:
            given = request.json
            if not isinstance(given, dict) or not all(isinstance(given.get(key, ""), str) for key in ("id", "value")):
                abort(400)
            clip_id, value = given.get("id", ""), given.get("value", "")
            if action == "answer":
                session.answer(clip_id, VERDICTS[value] if value in VERDICTS else abort(400))
            elif action == "correct":
                session.answer(clip_id, False, value)
            elif action == "choose":
                session.choose(value)
            else:
                (session.skip if action == "skip" else session.undo)(clip_id)
            return self._state()

        @app.post(f"{root}finish")
        def finish() -> ResponseReturnValue:
            self._finishing.set()
            response = jsonify(lines=self._summary.result())
            response.call_on_close(lambda: Timer(0.2, self._told.set).start())
            return response

        return app

    def _state(self) -> dict[str, Any]:
        if self._session.wants_more and self._refilling.acquire(blocking=False):
            Thread(target=self._refill, daemon=True).start()
        return self._session.state() | {"trouble": self._trouble}

    def _refill(self) -> None:
        try:
            self._session.refill()
            self._trouble = None
        except (EscError, OSError) as error:
            self._trouble = cause_of(error)
        finally:
            self._refilling.release()
