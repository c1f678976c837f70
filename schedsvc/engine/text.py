"""Make untrusted text safe to print on one line of a log or a terminal."""

import reprlib

_LONGEST = 255
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120
_BRIEF.maxlevel = 3


class Quoted(str):
    """A rejection's operand that was read from a stored record, and so is already a Python literal."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def plain(text: object, longest: int = _LONGEST) -> str:
    """Return `text` with control characters escaped, truncated to about `longest` characters."""
    full_text = str(text)
    cut = full_text if len(full_text) <= longest else full_text[:longest] + "..."
    if cut.isprintable():
        return cut
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in cut)


def quoted(value: object) -> str:
    """Return `value` as a short Python literal, so that the string 'True' and the boolean True differ."""
    if isinstance(value, Quoted):
        return plain(value, _LONGEST + len("..."))
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return plain(_BRIEF.repr(value))


def describe(error: BaseException) -> str:
    return plain(f"{type(error).__name__}: {error}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
