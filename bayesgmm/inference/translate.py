"""PyTensor graphs to JAX functions. XLA does the rewriting, so PyTensor's own, which is slow, is skipped."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape

from bayesgmm.families.base import Tensor

# Importing the dispatcher switches JAX to float64 for the whole process. The caller's choice is put back, and
# the import forgotten, so that it still does so when the caller's own pm.sample comes to need it.
_callers_choice, _callers_modules = jax.config.jax_enable_x64, set(sys.modules)
# It would also import NumPyro, for random draws that no likelihood makes.
sys.modules.setdefault("numpyro", None)  # type: ignore[arg-type]
try:
    from pytensor.link.jax.dispatch import jax_funcify
finally:
    if "numpyro" not in _callers_modules:
        del sys.modules["numpyro"]

jax.config.update("jax_enable_x64", _callers_choice)
for _name in sys.modules.keys() - _callers_modules:
    if _name.startswith("pytensor.link.jax.dispatch"):
        del sys.modules[_name]

_FEW_ROWS = 12


class Translation:
    """Some outputs as a JAX function of a list of parameters and a dictionary of data."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        data: Mapping[str, Tensor],
        outputs: Sequence[Tensor],
        long: Mapping[Tensor, str | None],
    ) -> None:
        given = [*parameters, *data.values()]
        new = {variable: variable.type() for variable in given}
        twins = {variable: variable.T.type() for variable, name in long.items() if name}
        inputs = [*new.values(), *twins.values()]
        for node in toposort(outputs, blockers=given):
            operands = [new.get(each, each) for each in node.inputs]
            if isinstance(node.op, Dot) and (matrix := node.inputs[1]) in long:
                operands += [twins[matrix]] if matrix in twins else []
                results = Apply(TimesData(), operands, [node.outputs[0].type()]).outputs
            else:
                results = _plain(node, operands)
            new.update(zip(node.outputs, results, strict=True))
        self._names = [*data, *filter(None, long.values())]
        graph = FunctionGraph(inputs, [new.get(each, each) for each in outputs], clone=False)
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            self._function = jax_funcify(graph)

    def __call__(self, parameters: Sequence[Any], data: Mapping[str, Any]) -> Any:
        return self._function(*parameters, *(data[name] for name in self._names))


def long_matrices(data: Mapping[str, Tensor], outputs: Sequence[Tensor]) -> dict[Tensor, str | None]:
    """The long data matrices that coefficients multiply, and the name under which a tall one's transpose is needed."""
    used = {node.inputs[1] for node in toposort(outputs) if isinstance(node.op, Dot)}
    shapes = {
        name: value.get_value(borrow=True).shape
        for name, value in data.items()
        if value in used and value.ndim == 2
    }
    return {
        data[name]: f"{name}.T" if rows > _FEW_ROWS else None
        for name, (rows, columns) in shapes.items()
        if columns > 256 and rows > 1
    }


def _plain(node: Any, inputs: list[Tensor]) -> list[Tensor]:
    """A node's outputs on new inputs, without what JAX cannot trace: assertions, and computed shapes."""
    if isinstance(node.op, CheckAndRaise):
        return inputs[:1]
    if isinstance(node.op, Shape) and None not in inputs[0].type.shape:
        return [Constant(node.outputs[0].type, np.array(inputs[0].type.shape, "int64"))]
    if all(isinstance(each, Constant) for each in inputs) and all(
        "int" in o.type.dtype for o in node.outputs
    ):
        results: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, [each.data for each in inputs], results)
        return [Constant(out.type, result) for out, (result,) in zip(node.outputs, results, strict=True)]
    return node.clone_with_new_inputs(inputs).outputs


class TimesData(Op):
    """A few rows of coefficients times a long data matrix, and perhaps that matrix's transpose.

    The gradient of a plain product contracts the last axes of both its operands, which XLA does on a CPU
    three to eight times slower than either way below.
    """

    def perform(self, node: Any, inputs: Sequence[Any], outputs: Any) -> None:
        outputs[0][0] = inputs[0] @ inputs[1]


@jax.custom_vjp
def _times_data(coefficients: Any, *data: Any) -> Any:
    return coefficients @ data[0]


def _backward(data: tuple[Any, ...], cotangent: Any) -> tuple[Any, ...]:
    gradient = cotangent @ data[1] if len(data) > 1 else jnp.stack([data[0] @ row for row in cotangent])
    return gradient, *(None for _ in data)


_times_data.defvjp(lambda coefficients, *data: (coefficients @ data[0], data), _backward)


@jax_funcify.register(TimesData)
def _translate(op: TimesData, **unused: Any) -> Callable[..., Any]:
    return _times_data
