"""The routes. Each page is served as HTML, and its data as JSON under /api/v1."""

import json
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

import flask
import msgspec
from flask import Response, request
from prometheus_client import CONTENT_TYPE_LATEST
from werkzeug.exceptions import HTTPException

from schedsvc.config.loading import ConfigError
from schedsvc.console import metrics, rendering
from schedsvc.console.access import HostCheck, PasswordFile, TooManyChecks
from schedsvc.console.pages import capacity, decisions, hosts, overview, what_if
from schedsvc.console.pages.arguments import Arguments, NoSuchPage
from schedsvc.console.state import State
from schedsvc.console.workers import LOG, BadQuestion, Busy, Pending, as_failure
from schedsvc.insight import views

API = "/api/v1"

_PAGES: dict[str, tuple[str, Callable[..., Any]]] = {
    "overview": ("/", overview.page),
    "search": ("/search", decisions.search),
    "decision": ("/decisions/<path:identifier>", decisions.one),
    "hosts": ("/hosts", hosts.page),
    "host": ("/hosts/<path:name>", hosts.one),
    "capacity": ("/capacity", capacity.page),
    "what_if": ("/what-if", what_if.choices),
    "trial": ("/try", what_if.try_request),
    "drain": ("/drain", what_if.drain),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_RETRY_SECONDS = {HTTPStatus.ACCEPTED: "2", HTTPStatus.TOO_MANY_REQUESTS: "30"}
_OPEN_PATH = "/healthz"


def _json(view: object, status: int = HTTPStatus.OK) -> Response:
    return Response(views.to_json(view), status, mimetype="application/json")


def _problem(error: Exception) -> tuple[int, str]:
    if isinstance(error, Pending):
        return HTTPStatus.ACCEPTED, "this is being worked out; ask again in a moment"
    if isinstance(error, Busy):
        return (
            HTTPStatus.TOO_MANY_REQUESTS,
            str(error),
        )
    if isinstance(error, NoSuchPage):
        return HTTPStatus.NOT_FOUND, str(error)
    if isinstance(error, HTTPException):
        is_write = error.code == HTTPStatus.METHOD_NOT_ALLOWED
        return error.code or 500, "the console only reads" if is_write else "there is no such page"
    failure = as_failure(error)
    return HTTPStatus.BAD_REQUEST if isinstance(
        failure, BadQuestion
    ) else HTTPStatus.SERVICE_UNAVAILABLE, str(failure)


def _show_problem(error: Exception) -> Response:
    status, text = _problem(error)
    if request.path.startswith(API):
        response = _json({"pending" if status == HTTPStatus.ACCEPTED else "error": text}, status)
    else:
        response = Response(flask.render_template("problem.html", status=status, text=text), status)
    if status in _RETRY_SECONDS:
        response.headers["Retry-After"] = _RETRY_SECONDS[HTTPStatus(status)]
    return response


def _serve(state: State, page: str, as_json: bool, **path: str) -> Response:
    result = _PAGES[page][1](state, Arguments(request.args), **path)
    view, entries = result if isinstance(result, tuple) else (result, ())
    if as_json:
        return _json(view, HTTPStatus.ACCEPTED if getattr(view, "is_pending", False) else HTTPStatus.OK)
    return Response(flask.render_template(f"{page}.html", view=view, entries=entries))


def _download_plan(state: State) -> Response:
    text = json.dumps(msgspec.to_builtins(what_if.drain(state, Arguments(request.args))), indent=1) + "\n"
    headers = {"Content-Disposition": 'attachment; filename="plan.json"'}
    return Response(text, headers=headers, mimetype="application/json")


def _refusal(host_check: HostCheck, passwords: PasswordFile | None) -> Response | None:
    """Return the response for a request that may not go on. It shows nothing of the cloud."""
    refuse = partial(Response, mimetype="text/plain")
    if not host_check.allows(request.headers.get("Host", "")):
        return refuse(
            "This console does not answer to that name. See --allowed-host.\n", HTTPStatus.BAD_REQUEST
        )
    if passwords is None or request.path == _OPEN_PATH:
        return None
    login = request.authorization
    try:
        if login and login.type == "basic" and passwords.accepts(login.username or "", login.password or ""):
            return None
    except TooManyChecks:
        return refuse(
            "Too many logins at once. Try again.\n", HTTPStatus.TOO_MANY_REQUESTS, {"Retry-After": "1"}
        )
    except (ConfigError, ValueError) as error:
        LOG.error("Refusing every login: %s", error)
        return refuse("The password file cannot be used. See the log.\n", HTTPStatus.SERVICE_UNAVAILABLE)
    challenge = {"WWW-Authenticate": 'Basic realm="schedsvc", charset="UTF-8"'}
    return refuse("A user name and a password are needed.\n", HTTPStatus.UNAUTHORIZED, challenge)


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response


def create(
    state: State, host_check: HostCheck, passwords: PasswordFile | None, origin: str = ""
) -> flask.Flask:
    """`origin` is the scheme and the host of links for tickets, if users come through a proxy."""
    app = flask.Flask(__name__)
    app.config["ORIGIN"] = origin
    app.url_map.merge_slashes = False
    rendering.configure(app, state)
    for page, (path, _) in _PAGES.items():
        app.add_url_rule(path, page, partial(_serve, state, page, False))
        app.add_url_rule(
            API + (path.rstrip("/") or "/overview"), f"api_{page}", partial(_serve, state, page, True)
        )
    app.add_url_rule("/drain/plan.json", "plan_file", partial(_download_plan, state))
    app.add_url_rule(
        "/metrics", "metrics", lambda: Response(metrics.render(state), content_type=CONTENT_TYPE_LATEST)
    )
    app.add_url_rule(_OPEN_PATH, "health", lambda: Response("ok\n", mimetype="text/plain"))
    app.before_request(partial(_refusal, host_check, passwords))
    app.after_request(_with_headers)
    app.register_error_handler(Exception, _show_problem)
    return app
