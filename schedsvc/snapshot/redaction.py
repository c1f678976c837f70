"""Keep secrets out of what is exported. Drivers may put anything in a report or an extra spec."""

import re
from collections.abc import Mapping

from schedsvc.engine import fields

REMOVED = "(removed)"

_SCHEDULER_SCOPES = ("capabilities:", "provisioning:", "RESKEY:")
_SECRET_KEY = re.compile(
    r"passw|passphrase|credential|(pwd|secret|secret_uuid|token|(api|access|account|auth|private|secret)[_-]?key)s?$",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)")
_SETTING_IN_TEXT = re.compile(r"((?:password|passwd|pwd|secret|token)\s*=\s*)[^\s=&;,]+", re.IGNORECASE)


def redacted(value: object, secret: bool = False) -> object:
    """Return a copy without secrets. Booleans stay, so that `password_auth_support` can still be matched."""
    if isinstance(value, Mapping):
        return redacted_mapping(value, secret)
    if isinstance(value, list | tuple):
        return [redacted(item, secret) for item in value]
    if secret and not (value is None or isinstance(value, bool)):
        return REMOVED
    if isinstance(value, str):
        return _SETTING_IN_TEXT.sub(rf"\1{REMOVED}", _LOGIN_IN_URL.sub(REMOVED, value))
    return value


def redacted_mapping(values: Mapping[str, object], secret: bool = False) -> dict[str, object]:
    return {k: redacted(item, secret or bool(_SECRET_KEY.search(str(k)))) for k, item in values.items()}


def shareable(kind: str, item: Mapping[str, object]) -> dict[str, object]:
    """Return a volume type or flavor without secrets, or the extra specs that only a storage driver reads."""
    specs = fields.optional_mapping(item.get("extra_specs"), "extra_specs")
    if kind == "volume":
        specs = {key: specs[key] for key in specs if ":" not in key or key.startswith(_SCHEDULER_SCOPES)}
    return {**item, "extra_specs": redacted(specs)}
