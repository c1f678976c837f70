"""What templates can use: formatting, links, and the sentences that the command line prints too."""

from datetime import datetime
from importlib.metadata import version
from typing import Any

import flask
from flask import request

from schedsvc.console.state import State
from schedsvc.engine.text import counted, plain
from schedsvc.insight import scores, views

_RESOURCES = {
    "VCPU": "vCPUs",
    "PCPU": "Dedicated CPUs",
    "MEMORY_MB": "Memory",
    "DISK_GB": "Disk",
    "GB": "Space",
}
_GIGABYTES_PER_UNIT = {"MEMORY_MB": 1 / 1024, "DISK_GB": 1, "GB": 1}
_WORDS = {
    "compute": {
        "host": "host",
        "resident": "server",
        "template": "flavor",
        "tab": "Servers",
        "service": "host",
    },
    "volume": {
        "host": "pool",
        "resident": "volume",
        "template": "volume type",
        "tab": "Volumes",
        "service": "backend",
    },
}


def _printable(value: object) -> object:
    """Escape control characters, which autoescaping lets through. A macro's output is already safe."""
    return value if hasattr(value, "__html__") else plain(value, 4000)


def _amount(amount: float, resource: str) -> str:
    if resource not in _GIGABYTES_PER_UNIT:
        return f"{amount:,.0f}"
    gigabytes = amount * _GIGABYTES_PER_UNIT[resource]
    return (
        f"{gigabytes / 1024:,.1f} TB"
        if gigabytes >= 10_240
        else f"{gigabytes:,.{0 if gigabytes >= 10 or gigabytes == int(gigabytes) else 1}f} GB"
    )


def _percent(share: float) -> str:
    """Only what is really full shows as 100%."""
    return f"{100 if share >= 1 else min(round(100 * share), 99)}%"


def _sentence(text: str) -> str:
    """Make a sentence of a message. One that begins with a name keeps its letter case."""
    first = text.partition(" ")[0]
    return (text[:1].upper() + text[1:] if first.isalpha() else text) + "." * (not text.endswith((".", "?")))


def _this_page(endpoint: str | None = None, **changes: object) -> str:
    """Return the present address with other arguments. None removes one."""
    # Only known arguments are passed on, because `url_for` gives some names a meaning of its own.
    kept = {
        name: value
        for name, value in request.args.items()
        if name.isidentifier() and name[0] != "_" and name != "endpoint"
    }
    arguments: dict[str, Any] = {**kept, **(request.view_args or {}), **changes}
    return flask.url_for(endpoint or request.endpoint or "overview", **arguments)


def _moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def configure(app: flask.Flask, state: State) -> None:
    app.jinja_options = {"finalize": _printable, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(
        age=views.age,
        amount=_amount,
        counted=counted,
        moment=_moment,
        number=lambda number: f"{number:,.0f}",
        percent=_percent,
        resource=lambda name: _RESOURCES.get(name) or (name.replace("_", " ") if name.islower() else name),
        score=scores.format_score,
        sentence=_sentence,
    )
    app.jinja_env.globals.update(
        kinds=list(state.fleets),
        words=_WORDS,
        this_page=_this_page,
        version=version("schedsvc"),
        wanted=views.wanted,
        winning_margin=scores.winning_margin,
    )
