"""Other people's text, made safe for one line of a log or a terminal."""

import reprlib

_LONGEST = 255
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120
_BRIEF.maxlevel = 3


class Quoted(str):
    """An operand read back from JSON, which is a literal already."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def plain(text: object, longest: int = _LONGEST) -> str:
    """`text` with control characters escaped, cut to about `longest` characters."""
    whole = str(text)
    cut = whole if len(whole) <= longest else whole[:longest] + "..."
    if cut.isprintable():
        return cut
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in cut)


def quoted(value: object) -> str:
    """`value` as a short literal, so that the text 'True' and the boolean True look different."""
    if isinstance(value, Quoted):
        return plain(value, _LONGEST + len("..."))
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return plain(_BRIEF.repr(value))


def describe(error: BaseException) -> str:
    return plain(f"{type(error).__name__}: {error}")
