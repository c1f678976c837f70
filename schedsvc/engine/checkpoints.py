"""Points in a decision at which the caller may stop it, or do other work before it goes on.

They come between plugins and between a request's servers, and never inside a third party's plugin.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_HOOK: ContextVar[Callable[[], None] | None] = ContextVar("checkpoint", default=None)


class Cancelled(BaseException):
    """A hook has stopped the decision. It is no `Exception`, which would be taken for a plugin's error."""


def checkpoint() -> None:
    if (hook := _HOOK.get()) is not None:
        hook()


@contextmanager
def calling(hook: Callable[[], None] | None) -> Iterator[None]:
    """Call `hook` at this thread's checkpoints, in place of any other."""
    token = _HOOK.set(hook)
    try:
        yield
    finally:
        _HOOK.reset(token)
