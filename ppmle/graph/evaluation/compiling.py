"""Hands a ``Scan`` to PyTensor's Numba backend, when the steps ahead repay the compile."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor
from pytensor.graph.basic import Apply

from ppmle.graph.evaluation.kernels import Kernel

# A fit runs a loop hundreds of times, at a microsecond or two for each NumPy call in it,
# and compiling takes a few seconds. The choice rests on sizes alone, so that it is repeatable.
_CALLS_TO_COMPILE = 8_000
# The bookkeeping of one interpreted step, as a number of NumPy calls.
_OVERHEAD = 8
# Numba may sum in another order. These bound the gap, relative to the element and to the largest.
_RELATIVE_GAP, _GAP_OF_LARGEST = 1e-8, 1e-10


@dataclass(eq=False)
class Recurrence:
    """The kernel of a ``Scan``, whose body makes ``n_calls`` NumPy calls in each step."""

    node: Apply
    interpreted: Kernel
    n_calls: int
    backend: str = "numpy"
    # Shared by the copies for other data and other backends.
    compiled: list[Kernel] = field(default_factory=list)

    def __call__(self, n_steps: int, *inputs: Any) -> Any:
        is_long = int(n_steps) * (self.n_calls + _OVERHEAD) >= _CALLS_TO_COMPILE
        if self.backend == "numpy" or (self.backend == "auto" and not is_long):
            return self.interpreted(n_steps, *inputs)
        if not self.compiled:
            self.compiled.append(self._checked(n_steps, *inputs))
        return self.compiled[0](n_steps, *inputs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"compiled": []}

    def _checked(self, *inputs: Any) -> Kernel:
        """The compiled loop if it can be had and gives the interpreter's answer."""
        expected = self.interpreted(*inputs)
        if any(getattr(v.type, "dtype", "") == "float32" for v in self.node.inputs):
            return self.interpreted
        try:
            kernel = _compile(self.node)
            found = kernel(*inputs)
        except Exception:  # Numba and PyTensor raise many kinds for an Op that they lack.
            return self.interpreted
        pairs = zip(found, expected, strict=True) if self.node.nout > 1 else [(found, expected)]
        return kernel if all(_agree(*pair) for pair in pairs) else self.interpreted


def _compile(node: Apply) -> Kernel:
    symbols = [variable.type() for variable in node.inputs]
    outputs = node.op.make_node(*symbols).outputs
    function = pytensor.function(
        symbols,
        outputs if len(outputs) > 1 else outputs[0],
        mode=pytensor.compile.mode.get_mode("NUMBA").excluding("scan"),
        on_unused_input="ignore",
    )
    dtypes = [symbol.type.dtype for symbol in symbols]

    def run(*inputs: Any) -> Any:
        # One memory layout, or Numba would compile again for each.
        return function(*(np.array(x, t, order="C") for x, t in zip(inputs, dtypes, strict=True)))

    return run


def _agree(found: Any, expected: Any) -> bool:
    found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return found.shape == expected.shape and np.allclose(
        found, expected, rtol=_RELATIVE_GAP, atol=_GAP_OF_LARGEST * size, equal_nan=True
    )
