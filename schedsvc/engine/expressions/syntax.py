"""Parse an expression into a syntax tree, and cache the result."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from schedsvc.engine.text import quoted

MAX_LENGTH = 4096
MAX_NESTING = 24

_TOKEN = re.compile(
    r"""(?P<number>[0-9]+(?:\.[0-9]+)?)
      | (?P<word>[A-Za-z_.]+)
      | (?P<text>"(?:[^"\\\n]|""|\\.)*+"|'(?:[^'\\\n]|''|\\.)*+')
      | (?P<sign><=|>=|==|!=|<>|&&|\|\||[-+*/^<>!?:,()])
      | (?P<stray>\S)""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"[A-Za-z_]+\.[A-Za-z_]+")
_AND = ("and", "AND", "&&")
_OR = ("or", "OR", "||")
_NOT = ("not", "NOT", "!")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "<>")


class ExpressionError(ValueError):
    """The expression cannot be parsed, or has no value for these variables."""


class Variable(NamedTuple):
    scope: str
    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    value: int | float | str


@dataclass(frozen=True, slots=True)
class Unary:
    """A sign, a negation or a function call."""

    sign: str
    operand: Node


@dataclass(frozen=True, slots=True)
class Chain:
    """Operands of one precedence level, with `signs` between them."""

    kind: str
    operands: tuple[Node, ...]
    signs: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class BeforeKeyword:
    """A name directly before `and` or `or`, which Cinder mistakes for a function call."""

    operand: Node


Node = Variable | Constant | Unary | Chain | BeforeKeyword


@dataclass(frozen=True, slots=True)
class Expression:
    text: str
    root: Node
    variables: tuple[Variable, ...]
    misread_by_stock: bool
    """True if the expression contains a construct that Cinder evaluates incorrectly."""


def from_text(text: str) -> int | float | str:
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text.replace('"', "").replace("'", "")


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


class _Parser:
    """A recursive descent parser, with one method for each precedence level, lowest first."""

    def __init__(self, text: str) -> None:
        self._tokens = [_Token(m.lastgroup or "", m.group(), m.start() + 1) for m in _TOKEN.finditer(text)]
        self._tokens.append(_Token("end", "", len(text) + 1))
        self._tokens.reverse()
        self._depth = 0
        self.variables: dict[Variable, None] = {}
        self.misread_by_stock = False

    def parse_all(self) -> Node:
        root = self._list()
        self._expect("")
        return root

    def _take(self, *texts: str) -> str | None:
        kind, text, column = self._tokens[-1]
        if text in texts:
            return self._tokens.pop().text
        # As in Cinder, a keyword needs no space after it: `1 andvolume.size`.
        for keyword in filter(str.isalpha, texts) if kind == "word" else ():
            if text.startswith(keyword):
                self._tokens[-1] = _Token(kind, text[len(keyword) :], column + len(keyword))
                return keyword
        return None

    def _expect(self, text: str) -> None:
        if self._take(text) is None:
            raise self._unexpected(self._tokens[-1])

    @staticmethod
    def _unexpected(token: _Token) -> ExpressionError:
        what = "end" if token.kind == "end" else quoted(token.text)
        return ExpressionError(f"unexpected {what} at column {token.column}")

    def _nested(self, level: Callable[[], Node]) -> Node:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise ExpressionError(f"nested deeper than {MAX_NESTING} levels")
        node = level()
        self._depth -= 1
        return node

    def _chain(self, kind: str, texts: tuple[str, ...], level: Callable[[], Node]) -> Node:
        operands, signs = [level()], []
        while sign := self._take(*texts):
            signs.append(sign)
            operands.append(level())
        self.misread_by_stock |= kind in ("and", "or") and len(operands) > 2
        return Chain(kind, tuple(operands), tuple(signs)) if signs else operands[0]

    def _list(self) -> Node:
        return self._chain("list", (",",), self._or)

    def _or(self) -> Node:
        return self._chain("or", _OR, self._and)

    def _and(self) -> Node:
        return self._chain("and", _AND, self._choice)

    def _choice(self) -> Node:
        operands = [self._comparison()]
        while self._take("?"):
            operands.append(self._comparison())
            self._expect(":")
            operands.append(self._comparison())
        self.misread_by_stock |= len(operands) > 3
        return Chain("choice", tuple(operands), ()) if len(operands) > 1 else operands[0]

    def _comparison(self) -> Node:
        return self._chain("comparison", _COMPARISONS, self._negation)

    def _negation(self) -> Node:
        return Unary("!", self._nested(self._negation)) if self._take(*_NOT) else self._sum()

    def _sum(self) -> Node:
        return self._chain("arithmetic", ("+", "-"), self._product)

    def _product(self) -> Node:
        return self._chain("arithmetic", ("*", "/"), self._signed)

    def _signed(self) -> Node:
        sign = self._take("+", "-")
        return Unary(sign, self._nested(self._signed)) if sign else self._power()

    def _power(self) -> Node:
        base = self._operand()
        return Chain("arithmetic", (base, self._nested(self._power)), ("^",)) if self._take("^") else base

    def _operand(self) -> Node:
        token = self._tokens.pop()
        if token.text == "(":
            inner = self._nested(self._list)
            self._expect(")")
            return inner
        if token.kind in ("number", "text"):
            return Constant(from_text(token.text))
        if token.kind != "word":
            raise self._unexpected(token)
        following = self._tokens[-1]
        if following.kind == "word" and following.text in _AND + _OR:
            self.misread_by_stock = True
            return BeforeKeyword(self._name(token.text))
        if following.kind in ("number", "word", "text") or following.text == "(":
            return Unary(token.text, self._nested(self._operand))
        return self._name(token.text)

    def _name(self, word: str) -> Node:
        if not _VARIABLE.fullmatch(word):
            return Constant(from_text(word))
        variable = Variable(*word.split("."))
        self.variables[variable] = None
        return variable


@lru_cache(maxsize=4096)
def _parse_or_error(text: str) -> Expression | str:
    parser = _Parser(text)
    try:
        root = parser.parse_all()
    except ExpressionError as error:
        return str(error)
    return Expression(text, root, tuple(parser.variables), parser.misread_by_stock)


def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"longer than {MAX_LENGTH} characters")
    parsed = _parse_or_error(text)
    if isinstance(parsed, str):
        raise ExpressionError(parsed)
    return parsed
