"""Ask Prometheus for one number for each host."""

import json
import math
from collections import defaultdict
from urllib.parse import urlsplit

import requests

from schedsvc.engine.text import plain, quoted

_TIMEOUT_SECONDS = 10
_MAX_REPLY_BYTES = 64 << 20


def _get(url: str, query: str, ca_file: str | None) -> object:
    """Return the reply's JSON. No error includes the URL, which may hold a password."""
    try:
        with requests.get(
            f"{url.rstrip('/')}/api/v1/query",
            params={"query": query, "timeout": str(_TIMEOUT_SECONDS)},
            timeout=_TIMEOUT_SECONDS,
            verify=ca_file or True,
            allow_redirects=False,
            stream=True,
        ) as response:
            body = bytearray()
            for chunk in response.iter_content(1 << 16):
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    raise ValueError(f"Prometheus sent more than {_MAX_REPLY_BYTES >> 20} MiB")
    except requests.RequestException as error:
        raise OSError(f"cannot reach Prometheus: {type(error).__name__}") from None
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise ValueError(f"Prometheus answered with status {response.status_code}, and not in JSON") from None


def _host_in(label: str) -> str:
    """Return the host's name or address without the exporter's port."""
    try:
        return (urlsplit(f"//{label}").hostname if label.count(":") < 2 or "[" in label else None) or label
    except ValueError:
        return label


def by_host(url: str, query: str, label: str, ca_file: str | None) -> dict[str, float]:
    """Return the query's result by the value of `label`, in lower case. Of several, the highest counts."""
    match _get(url, query, ca_file):
        case {"status": "success", "data": {"resultType": "vector", "result": list(series)}}:
            pass
        case {"status": "success"}:
            raise ValueError("the query must give an instant vector, with one series for each host")
        case {"error": error}:
            raise ValueError(f"Prometheus refused the query: {plain(error)}")
        case _:
            raise ValueError("the reply is not that of Prometheus's query API")
    values: defaultdict[str, list[float]] = defaultdict(list)
    for each in series:
        match each:
            case {"metric": dict(labels), "value": [_, str(text)]} if label in labels:
                if 0 <= (value := float(text)) < math.inf:
                    values[_host_in(str(labels[label]).strip().lower())].append(value)
    if not values:
        raise ValueError(f"the query gave no series with the label {quoted(label)} and a value of 0 or more")
    return {host: max(numbers) for host, numbers in values.items()}
