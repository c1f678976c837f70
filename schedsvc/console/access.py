"""Decide who may read the console: by the Host header, and by a password file."""

import hmac
import ipaddress
import secrets
import socket
import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import urlsplit

import bcrypt

from schedsvc.config.loading import ConfigError

_BCRYPT_PREFIXES = ("$2y$", "$2a$", "$2b$")
_BCRYPT_LENGTH = 60
_MAX_PASSWORD_BYTES = 72
_MAX_CHECKS_WAITING = 2


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    return name == "localhost" or bool((address := _address(name)) and address.is_loopback)


class HostCheck:
    """Another site can point a name of its own at this server, so only known names are answered."""

    def __init__(self, listen: str, allowed: Collection[str]) -> None:
        self._is_local = is_loopback(listen)
        own = () if self._is_local else (listen, socket.gethostname())
        self._names = {name.lower() for name in (*allowed, *own)}

    def allows(self, header: str) -> bool:
        try:
            parts = urlsplit(f"//{header}")
            name = (
                parts.hostname if parts.netloc == header and "@" not in header and parts.port != 0 else None
            )
        except ValueError:
            return False
        return bool(
            name and (is_loopback(name) or name in self._names or (_address(name) and not self._is_local))
        )


class TooManyChecks(Exception):
    pass


class PasswordFile:
    """A file from `htpasswd -B`, as oslo.middleware's basic auth reads. A change takes effect at once."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._key = secrets.token_bytes(32)
        self._accepted: dict[str, bytes] = {}
        """A keyed digest of each user's last right password, because bcrypt is too slow for every request."""
        self._checks = threading.Semaphore(_MAX_CHECKS_WAITING)
        if not self._read():
            raise ConfigError(f"{path} has no users; add one with `htpasswd -B`")

    def _read(self) -> Mapping[str, str]:
        try:
            lines = Path(self._path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        except OSError as error:
            raise ConfigError(f"cannot read {self._path}: {error.strerror}") from None
        hashes = {}
        for number, line in enumerate(map(str.strip, lines), 1):
            user, _, hashed = line.partition(":")
            if line and not line.startswith("#"):
                if not (hashed.startswith(_BCRYPT_PREFIXES) and len(hashed) == _BCRYPT_LENGTH):
                    raise ConfigError(
                        f"{self._path}: line {number} is not a user with a hash from `htpasswd -B`"
                    )
                hashes[user] = hashed
        return hashes

    def accepts(self, user: str, password: str) -> bool:
        hashes, secret = self._read(), password.encode(errors="replace")[:_MAX_PASSWORD_BYTES]
        # An unknown user is checked against another's hash, so that the time taken reveals nothing.
        hashed = hashes.get(user, next(iter(hashes.values()), "")).encode()
        digest = hmac.digest(self._key, hashed + secret, "sha256")
        if user in hashes and hmac.compare_digest(self._accepted.get(user, b""), digest):
            return True
        if not self._checks.acquire(blocking=False):
            raise TooManyChecks
        try:
            is_right = bool(hashed) and bcrypt.checkpw(secret, hashed) and user in hashes
        finally:
            self._checks.release()
        if is_right:
            self._accepted[user] = digest
        return is_right
