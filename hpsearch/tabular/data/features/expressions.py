"""Define `OnnxExpression`, with which one arithmetic formula computes NumPy arrays and also builds ONNX nodes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from hpsearch.tabular.onnx_export import GraphBuilder

type Operand = OnnxExpression | float


@dataclass(frozen=True)
class OnnxExpression:
    """An expression is a float64 tensor of `graph`. Each operator adds nodes that compute what NumPy's would."""

    graph: GraphBuilder
    tensor: str

    def __add__(self, other: Operand) -> OnnxExpression:
        return self.apply_operator("Add", other)

    def __sub__(self, other: Operand) -> OnnxExpression:
        return self.apply_operator("Sub", other)

    def __mul__(self, other: Operand) -> OnnxExpression:
        return self.apply_operator("Mul", other)

    def __truediv__(self, other: Operand) -> OnnxExpression:
        return self.apply_operator("Div", other)

    def __floordiv__(self, other: Operand) -> OnnxExpression:
        return (self / other).apply_operator("Floor")

    def __mod__(self, other: Operand) -> OnnxExpression:
        return self - self // other * other

    __radd__ = __add__
    __rmul__ = __mul__

    def apply_operator(self, operator: str, *operands: Operand) -> OnnxExpression:
        inputs = [other.tensor if isinstance(other, OnnxExpression) else np.array(other, float) for other in operands]
        return OnnxExpression(self.graph, self.graph.add_node(operator, self.tensor, *inputs))


def compute_sine(angles: Any) -> Any:
    """Return the sine of `angles`, which is an array or an `OnnxExpression` in radians."""
    return angles.apply_operator("Sin") if isinstance(angles, OnnxExpression) else np.sin(angles)


def fill_missing(values: Any, default: float) -> Any:
    """Return `values`, which is a number, an array or an `OnnxExpression`, with `default` in place of NaN."""
    if not isinstance(values, OnnxExpression):
        return np.where(np.isnan(values), default, values)
    graph, tensor = values.graph, values.tensor
    return OnnxExpression(
        graph, graph.add_node("Where", graph.add_node("IsNaN", tensor), np.array(default, float), tensor)
    )
