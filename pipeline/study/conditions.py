"""Reading the text of a constraint into comparisons that are joined by `and` and `or`."""

import ast
import itertools
import math
import re
import warnings
from dataclasses import dataclass

from pipeline.study.arithmetic import FUNCTIONS, OF_SEVERAL, SCALARS, as_number
from pipeline.study.base import unknown

MAX_CHARACTERS = 2000
MAX_DEPTH = 120  # Of nested terms. Evaluating each takes a few frames of Python's stack.
CONSTANTS = {"pi": math.pi, "true": 1.0, "false": 0.0}

_SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`""")
_BACKTICKS = "Put a name that is not a plain word between backticks, as in `lambda` or `mesh.size`"
# What people type, and what to tell them.
_SLIPS = {
    r"=<|\N{LESS-THAN OR EQUAL TO}": "write <= for at most",
    r"=>|\N{GREATER-THAN OR EQUAL TO}": "write >= for at least",
    r"<>|~=|\N{NOT EQUAL TO}": "write != for not equal",
    r"(?<![<>=!])=(?!=)": "= does not compare; write <=, >= or ==",
    r"\^": "write ** for a power, as in a**2",
    r"&|\bAND\b": "join comparisons with the word and",
    r"\||\bOR\b": "join comparisons with the word or, and write abs(a) for a magnitude",
    r"#": "a constraint cannot have a comment; put it after the closing quote",
}


@dataclass(frozen=True)
class Comparison:
    left: ast.expr
    sign: str
    right: ast.expr

    @property
    def sides(self) -> tuple[ast.expr, ast.expr]:
        return self.left, self.right

    @property
    def is_equality(self) -> bool:
        """Whether it is == or !=, which also compare text."""
        return self.sign in ("==", "!=")


@dataclass(frozen=True)
class Junction:
    needs_all: bool
    parts: "list[Condition]"


type Condition = Comparison | Junction


def names_in(term: ast.expr) -> set[str]:
    called = {node.func for node in ast.walk(term) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(term) if isinstance(node, ast.Name) and node not in called}


def text_of(term: ast.expr) -> str | None:
    return term.value if isinstance(term, ast.Constant) and isinstance(term.value, str) else None


def without_quotes(text: str) -> str:
    return _QUOTED.sub("''", text)


def parse(text: str) -> Condition:
    """Raises ValueError, which says what to write instead."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"expected at most {MAX_CHARACTERS:,} characters")
    for slip, advice in _SLIPS.items():
        if re.search(slip, without_quotes(text)):
            raise ValueError(advice)
    try:
        return _Reader(text).read()
    except (RecursionError, MemoryError):
        raise ValueError(f"expected at most {MAX_DEPTH} terms inside one another") from None


class _Reader:
    def __init__(self, text: str) -> None:
        self._quoted: dict[str, str] = {}  # The names between backticks, by the identifier that stands in for each.
        self._source = _QUOTED.sub(self._stand_in, re.sub(r"[\r\n]", " ", text)).strip()

    def _stand_in(self, found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        identifier = f"_quoted_{len(self._quoted)}_"
        self._quoted[identifier] = found[1]
        return f" {identifier} "

    def read(self) -> Condition:
        try:
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                tree = ast.parse(self._source, mode="eval")
        except SyntaxError as error:
            raise ValueError(
                f"cannot read it ({error.msg}); expected a comparison such as 2 * a + b <= 1. {_BACKTICKS}"
            ) from None
        return self._condition(tree.body, is_negated=False)

    def _typed(self, node: ast.expr) -> str:
        typed = ast.get_source_segment(self._source, node) or ""
        for identifier, name in self._quoted.items():
            typed = re.sub(f" ?{identifier} ?", identifier, typed).replace(identifier, f"`{name}`")
        return typed

    def _condition(self, node: ast.expr, is_negated: bool) -> Condition:
        """`not` is moved inwards, so that a comparison without a value is false with it and without it."""
        match node:
            case ast.UnaryOp(op=ast.Not()):
                return self._condition(node.operand, not is_negated)
            case ast.BoolOp():
                parts = [self._condition(value, is_negated) for value in node.values]
                return Junction(isinstance(node.op, ast.And) != is_negated, parts)
            case ast.Compare():
                links = zip(node.ops, itertools.pairwise([node.left, *node.comparators]), strict=True)
                return Junction(
                    not is_negated, [self._link(left, op, right, is_negated) for op, (left, right) in links]
                )
            case ast.Tuple():
                raise ValueError("expected one constraint, without a comma; give each its own string in the list")
        typed = self._typed(node)
        raise ValueError(f"{typed} compares nothing; expected a comparison, such as {typed} <= 1 or {typed} == true")

    def _link(self, left: ast.expr, op: ast.cmpop, right: ast.expr, is_negated: bool) -> Condition:
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set) or not right.elts:
                raise ValueError("expected a list after in, as in scheme in ['upwind', 'central']")
            is_excluded = isinstance(op, ast.NotIn) != is_negated
            return Junction(is_excluded, [self._link(left, ast.Eq(), item, is_excluded) for item in right.elts])
        if type(op) not in _SIGNS:
            raise ValueError("write == for is, and != for is not")
        sign = _OPPOSITES[_SIGNS[type(op)]] if is_negated else _SIGNS[type(op)]
        for text, other in ((left, right), (right, left)):
            if text_of(text) is not None and isinstance(other, ast.Name) and sign in ("==", "!="):
                return Comparison(self._term(other), sign, text)
        return Comparison(self._term(left), sign, self._term(right))

    def _term(self, node: ast.expr, depth: int = 0) -> ast.expr:
        """A copy in which names are as they were typed, and what has no name in it is worked out."""
        if depth > MAX_DEPTH:
            raise RecursionError
        term = self._copy(node, depth + 1)
        if names_in(term):
            return term
        value = SCALARS.evaluate(term, {})
        if not math.isfinite(value):
            raise ValueError(f"{self._typed(node)} is too large or has no value; expected a finite number")
        return ast.Constant(value)

    def _copy(self, node: ast.expr, depth: int) -> ast.expr:
        match node:
            case ast.Name(id=name) if name in CONSTANTS:
                return ast.Constant(CONSTANTS[name])
            case ast.Name(id=name):
                # Python's own spelling may differ: it reads the micro sign as a Greek letter.
                return ast.Name(self._quoted.get(name) or self._typed(node))
            case ast.Constant(value=int() | float()):
                return ast.Constant(as_number(node.value))
            case ast.UnaryOp(op=ast.UAdd() | ast.USub()):
                return ast.UnaryOp(node.op, self._term(node.operand, depth))
            case ast.BinOp() if isinstance(node.op, _OPERATORS):
                return ast.BinOp(self._term(node.left, depth), node.op, self._term(node.right, depth))
            case ast.Call():
                return ast.Call(self._function(node), [self._term(each, depth) for each in node.args], [])
        raise ValueError(f"{self._typed(node)} cannot be used: {_instead_of(node)}")

    def _function(self, call: ast.Call) -> ast.expr:
        name = self._typed(call.func)
        if name not in FUNCTIONS:
            raise ValueError(unknown("function", name, FUNCTIONS))
        takes_several = name in OF_SEVERAL
        if call.keywords or not call.args or (len(call.args) > 1) != takes_several:
            raise ValueError(f"{self._typed(call)}: expected {name}({'a, b, ...' if takes_several else 'a'})")
        return call.func


def _instead_of(node: ast.expr) -> str:
    if text_of(node) is not None:
        return "text can only be compared with a parameter, by == or !=. Write numbers and names without quotes"
    if isinstance(node, ast.Attribute | ast.Subscript):
        return f"name a parameter or an output by itself, without a prefix. {_BACKTICKS}"
    return "expected numbers, names and functions, joined by + - * / // % or **"
