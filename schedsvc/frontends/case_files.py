"""Read a case file from disk, and load the options that it holds."""

import gzip
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from oslo_config import cfg

from schedsvc.config import loading
from schedsvc.engine import fields
from schedsvc.engine.text import plain, quoted
from schedsvc.snapshot import client_output
from schedsvc.snapshot.cases import CaseError

MAX_BYTES = 256 << 20

_REPEATED_OPTIONS = ("available_filters", "alias", "pci_alias")


def read_bytes(path: str) -> bytes:
    """Return a file's content, uncompressed if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.lower().endswith(".gz") else Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise CaseError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > MAX_BYTES:
        raise CaseError(f"larger than {MAX_BYTES >> 20} MiB")
    return content


def load(path: str, what: str = "the case") -> Mapping[str, object]:
    """Return the JSON object in a case, snapshot or workload file. `what` names the file in errors."""
    return parse(read_bytes(str(path)), what)


def parse(content: bytes, what: str) -> Mapping[str, object]:
    try:
        # Given bytes, json accepts a byte-order mark and UTF-16.
        document = json.loads(content, object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        raise CaseError(f"line {error.lineno}, column {error.colno}: not JSON: {_cause(error)}") from None
    except UnicodeDecodeError as error:
        raise CaseError(f"byte {error.start}: not UTF-8 text") from None
    except (RecursionError, ValueError):
        raise CaseError("nested too deeply, or holds a number with thousands of digits") from None
    if problem := client_output.why_not_a_case(document):
        raise CaseError(problem)
    return fields.mapping(document, what)


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    values = dict(pairs)
    for key, value in pairs if len(values) < len(pairs) else ():
        if values[key] is not value and values[key] != value:
            raise CaseError(f"the key {quoted(key)} comes twice in one object, with different values")
    return values


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not (before or after):
        return "the file is empty"
    if before.endswith(",") and after.startswith(("]", "}")):
        return "the comma before this bracket has nothing after it"
    return "comments are not allowed" if after.startswith(("#", "//", "/*")) else error.msg


def _ini_lines(sections: Mapping[str, object]) -> Iterator[str]:
    for name, options in sections.items():
        yield f"[{plain(name)}]"
        for option, value in fields.mapping(options, f"conf.{plain(name)}").items():
            if not option.strip().isidentifier():
                raise CaseError(f"conf.{plain(name)}: {quoted(option)} is not the name of an option")
            if value is not None:
                items = value if isinstance(value, list) else [value]
                texts = [json.dumps(item) if isinstance(item, dict) else str(item) for item in items]
                for text in texts if option.strip() in _REPEATED_OPTIONS else [",".join(texts)]:
                    yield f"{option.strip()} = {' '.join(text.split())}"


@contextmanager
def configuration(document: Mapping[str, object], files: Sequence[str] = ()) -> Iterator[cfg.ConfigOpts]:
    """Load the case's `conf` and then `files`, as a daemon would. The host's own files are not read."""
    lines = _ini_lines(fields.optional_mapping(document.get("conf"), "conf"))
    with NamedTemporaryFile("w", encoding="utf-8", errors="replace", suffix=".conf") as file:
        print(*lines, sep="\n", file=file, flush=True)
        conf = cfg.ConfigOpts()
        argv = [f"--config-{'dir' if Path(name).is_dir() else 'file'}={name}" for name in (file.name, *files)]
        loading.parse(conf, argv, default_config_dirs=[], use_env=False)
        yield conf
