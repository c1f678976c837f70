"""Expand the template in a cell mapping's database URL."""

from urllib.parse import urlsplit

from oslo_utils.netutils import parse_host_port


def expand(template: str, base: str | None) -> str:
    """Fill in `{hostname}` and the other fields from `base`, which is `[database] connection`."""
    if not base or "{" not in template:
        return template
    try:
        fields = _fields(base)
        return (template if fields["port"] else template.replace(":{port}", "")).format(**fields)
    except (AttributeError, LookupError, TypeError, ValueError):
        # Like Nova, treat it as a plain URL: it may only have a brace in its password.
        return template


def _fields(base: str) -> dict[str, object]:
    parts = urlsplit(base)
    fields: dict[str, object] = {name: getattr(parts, name) for name in ("scheme", "query", "fragment")}
    fields["path"] = parts.path.lstrip("/")
    locations = parts.netloc.split(",")
    for number, location in [("", locations[0]), *enumerate(locations, 1)]:
        credentials, _, address = location.rpartition("@")
        username, _, password = credentials.partition(":")
        hostname, port = parse_host_port(address)
        hostname = f"[{hostname}]" if hostname and ":" in hostname else hostname
        named = {"username": username, "password": password, "hostname": hostname, "port": port}
        fields.update({f"{name}{number}": value or "" for name, value in named.items()})
    return fields
