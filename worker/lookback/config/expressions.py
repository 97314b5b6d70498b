"""Arithmetic expressions over features, for `features.NAME.derived`. They are interpreted, never executed."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

_MAX_LENGTH = 300
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.absolute,
    "exp": np.exp,
    "floor": np.floor,
    "log": np.log,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
}

# A constant, a feature name, or a function and its operands.
ExpressionTree: TypeAlias = float | str | tuple[np.ufunc, list["ExpressionTree"]]


@dataclass(frozen=True)
class Expression:
    text: str
    sources: tuple[str, ...]  # the feature names in `text`
    tree: ExpressionTree = field(compare=False, repr=False)

    def evaluate(self, columns: Mapping[str, Any]) -> NDArray[np.float64]:
        """Return the value for each row of `columns`, with NaN where it is undefined or infinite."""
        with np.errstate(all="ignore"):
            values = _evaluate_tree(self.tree, columns)
        return np.where(np.isfinite(values), values, np.nan)


def _evaluate_tree(tree: ExpressionTree, columns: Mapping[str, Any]) -> Any:
    if isinstance(tree, tuple):
        function, operands = tree
        return function(*(_evaluate_tree(operand, columns) for operand in operands))
    return columns[tree] if isinstance(tree, str) else tree


def format_name(name: str) -> str:
    """Return the feature `name` as an expression spells it."""
    return name if name.isidentifier() else f"`{name}`"


def parse_expression(text: object) -> Expression:
    """Raise `ValueError` unless `text` is an arithmetic expression with at least one feature name."""
    error = ValueError(
        f'{text!r} is not an expression such as "100 * loan / income". Use feature names, numbers, + - * / **, '
        f"parentheses and the functions {', '.join(_FUNCTIONS)}, in at most {_MAX_LENGTH} characters. "
        "Put a name with other characters than letters, digits and _ in backticks."
    )
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        raise error
    sources: dict[str, str] = {}

    def replace_name(match: re.Match[str]) -> str:
        return f" {sources.setdefault(match[1] or match[2], f'_{len(sources)}')} "

    def compile_node(node: ast.AST) -> ExpressionTree:
        match node:
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.Name(id=placeholder) if placeholder in sources.values():
                return list(sources)[int(placeholder[1:])]
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                function, operands = _OPERATORS[type(operator)], [left, right]
            case ast.UnaryOp(ast.USub(), operand):
                function, operands = np.negative, [operand]
            case ast.Call(ast.Name(id=name), operands, []) if name in _FUNCTIONS:
                function = _FUNCTIONS[name]
            case _:
                raise error
        if len(operands) != function.nin:
            raise error
        return function, list(map(compile_node, operands))

    # Placeholders let a feature have any name, including a Python keyword.
    source_code = re.sub(r"`([^`]+)`|(?<![\w.])([^\W\d]\w*)\b(?!\s*\()", replace_name, text)
    try:
        tree = compile_node(ast.parse(source_code.strip(), mode="eval").body)
    except (SyntaxError, ValueError):  # before Python 3.11.4, a null byte raises the latter
        raise error from None
    if not sources:
        raise error
    return Expression(text, tuple(sources), tree)


def _parse_derived(value: object) -> Expression | bool:
    return False if value is False else parse_expression(value)


# False declares that the feature is not derived, whatever the log suggests.
DerivedExpression = Annotated[Expression | bool, PlainValidator(_parse_derived, json_schema_input_type=str | bool)]
