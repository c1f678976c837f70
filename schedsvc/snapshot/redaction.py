"""Keep secrets out of what is exported. Drivers may put anything in a report or an extra spec."""

import re
from collections.abc import Mapping
from typing import Any

REMOVED = "(removed)"

_SCHEDULERS_SCOPES = ("capabilities:", "provisioning:", "RESKEY:")
_SECRET_KEY = re.compile(
    r"passw|passphrase|credential|(pwd|secret|secret_uuid|token|(api|access|account|auth|private|secret)[_-]?key)s?$",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)")
_SETTING_IN_TEXT = re.compile(r"((?:password|passwd|pwd|secret|token)\s*=\s*)[^\s=&;,]+", re.IGNORECASE)


def redacted(value: Any, secret: bool = False) -> Any:
    """Flags stay, so that a capability such as `password_auth_support` can still be matched."""
    if isinstance(value, Mapping):
        return {k: redacted(item, secret or bool(_SECRET_KEY.search(str(k)))) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, secret) for item in value]
    if secret and not (value is None or isinstance(value, bool)):
        return REMOVED
    if isinstance(value, str):
        return _SETTING_IN_TEXT.sub(rf"\1{REMOVED}", _LOGIN_IN_URL.sub(REMOVED, value))
    return value


def shareable(kind: str, item: dict[str, Any]) -> dict[str, Any]:
    """A volume type or flavor, without the specs that only a storage driver reads."""
    specs = item.get("extra_specs", {})
    if kind == "volume":
        specs = {key: specs[key] for key in specs if ":" not in key or key.startswith(_SCHEDULERS_SCOPES)}
    return {**item, "extra_specs": redacted(specs)}
