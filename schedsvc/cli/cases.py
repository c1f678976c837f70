"""The case format: one decision's hosts, request and options in a JSON file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar

from oslo_config import cfg

from schedsvc.config import loading
from schedsvc.engine.text import plain, quoted

T = TypeVar("T")

MAX_BYTES = 256 << 20

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text", int: "a whole number"}


class CaseError(Exception):
    pass


def load(path: str) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise CaseError(f"larger than {MAX_BYTES >> 20} MiB")
        # From bytes, json copes with a byte-order mark and with UTF-16.
        return expect(json.loads(content), dict, "the case")
    except OSError as error:
        raise CaseError(f"cannot be read: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise CaseError(f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from None
    except UnicodeDecodeError as error:
        raise CaseError(f"byte {error.start}: not UTF-8 text") from None
    except (RecursionError, ValueError):
        raise CaseError("nested too deeply, or holds a number with thousands of digits") from None


def expect(value: object, kind: type[T], where: str) -> T:
    if isinstance(value, kind) and not isinstance(value, bool):
        return value
    raise CaseError(
        f"{where} must be {_KINDS[kind]}, not {'missing or null' if value is None else quoted(value)}"
    )


def optional(value: object, kind: type[T], where: str) -> T:
    return kind() if value is None else expect(value, kind, where)


def _as_ini(sections: dict[str, Any]) -> Iterator[str]:
    for name, options in sections.items():
        yield f"[{plain(name)}]"
        for option, value in expect(options, dict, f"conf.{plain(name)}").items():
            if value is not None and option.strip().isidentifier():
                text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
                yield f"{option.strip()} = {' '.join(text.split())}"


@contextmanager
def configuration(case: dict[str, Any]) -> Iterator[cfg.ConfigOpts]:
    """The case's `conf`, read as a daemon would read it. This machine's own files play no part."""
    with NamedTemporaryFile("w", encoding="utf-8", errors="replace", suffix=".conf") as file:
        print(*_as_ini(optional(case.get("conf"), dict, "conf")), sep="\n", file=file, flush=True)
        conf = cfg.ConfigOpts()
        loading.parse(conf, ["--config-file", file.name], default_config_dirs=[], use_env=False)
        yield conf
