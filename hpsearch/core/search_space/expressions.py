"""Evaluate constraints such as `hidden_units * layers <= 512`, and formulas such as `lr / 10`, with simpleeval."""

import ast
import json
import math
import operator
from collections.abc import Collection
from typing import Any

import simpleeval

from hpsearch.core.errors import UserError, format_suggestion
from hpsearch.core.trial import Params

MAX_EXPRESSION_LENGTH = 500
FUNCTIONS: dict[str, Any] = {
    function.__name__: function
    for function in (min, max, abs, len, sum, math.log, math.sqrt, int, float, round, math.floor, math.ceil, math.exp)
}
LITERALS = {"true": True, "false": False, "null": None}
ALLOWED_NODE_TYPES = (
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Constant),
    *(ast.List, ast.Tuple, ast.Load, ast.boolop, ast.cmpop, ast.Not, ast.USub, ast.UAdd),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
)


def _compute_power(base: float, exponent: float) -> float:
    """Return `base ** exponent`, computed in floating point so that 9**9**9 overflows instead of hanging."""
    result = math.pow(base, exponent)
    return round(result) if isinstance(base, int) and isinstance(exponent, int) and 1 <= abs(result) < 2**53 else result


def _compute_remainder(dividend: float, divisor: float) -> float:
    """Return `dividend % divisor`. A string raises TypeError, as "%999999999d" % 1 would exhaust memory."""
    return operator.mod(dividend + 0, divisor)


OPERATORS = simpleeval.DEFAULT_OPERATORS | {ast.Pow: _compute_power, ast.Mod: _compute_remainder}


class _DottedNameTransformer(ast.NodeTransformer):
    """Rewrite an attribute access such as `model.width` as a single parameter name."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.Name:
        return ast.Name(ast.unparse(node), ast.Load())


class Expression:
    """Represent an arithmetic expression over parameter values.

    Args:
        text: The expression, in Python syntax.
        parameter_names: The names that `text` may refer to.

    Raises:
        UserError: `text` is too long, uses unsupported syntax, or refers to an unknown name.
    """

    def __init__(self, text: str, parameter_names: Collection[str]) -> None:
        self.text = text
        if len(text) > MAX_EXPRESSION_LENGTH:
            raise UserError(
                f"an expression may have at most {MAX_EXPRESSION_LENGTH} characters, got {len(text)}. Split it."
            )
        try:
            self._tree = _DottedNameTransformer().visit(ast.parse(text.strip(), mode="eval").body)
        except SyntaxError, ValueError, RecursionError:
            raise UserError(f"'{text}' is not a valid expression. Use Python syntax, as in: a * b <= 512") from None
        self.referenced_names = set()
        for node in ast.walk(self._tree):
            if not isinstance(node, ALLOWED_NODE_TYPES):
                raise UserError(f"'{text}' may use only arithmetic, comparisons, and, or, not and in.")
            if isinstance(node, ast.Name) and node.id in parameter_names:
                self.referenced_names.add(node.id)
            elif isinstance(node, ast.Name) and node.id not in FUNCTIONS | LITERALS:
                raise UserError(
                    f"'{node.id}' in '{text}' is not a parameter. {format_suggestion(node.id, parameter_names)}"
                )
        self._evaluator = simpleeval.EvalWithCompoundTypes(operators=OPERATORS, functions=dict(FUNCTIONS))

    def evaluate_expression(self, params: Params) -> Any:
        self._evaluator.names = LITERALS | params
        try:
            return self._evaluator.eval(self.text, previously_parsed=self._tree)
        except (simpleeval.InvalidExpression, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"'{self.text}' cannot be evaluated for {params}: {error}.") from None


class ParameterConstraint(Expression):
    def is_satisfied_by(self, params: Params) -> bool:
        """Return whether `params` satisfies the constraint.

        Return True if a referenced parameter is inactive, and False on a division by zero or an overflow.
        """
        try:
            return not self.referenced_names <= params.keys() or bool(self.evaluate_expression(params))
        except ZeroDivisionError, OverflowError:
            return False


class Formula(Expression):
    def compute_value(self, params: Params) -> Any:
        """Return the formula's value for `params`, or raise UserError if it is not finite and JSON-serializable."""
        try:
            value = self.evaluate_expression(params)
            json.dumps(value, allow_nan=False)
        except (ZeroDivisionError, OverflowError, ValueError, TypeError) as error:
            raise UserError(f"'{self.text}' has no finite value for {params}: {error}.") from None
        return float(f"{value:.15g}") if isinstance(value, float) else value  # Rounding makes 0.07 / 10 equal 0.007.
