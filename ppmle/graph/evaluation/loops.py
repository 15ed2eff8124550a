"""Kernels for the Ops that run an inner graph repeatedly."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pytensor
from pytensor.graph import Apply

from ppmle.arrays import Array
from ppmle.graph.evaluation.kernels import Kernel

# A fit runs a loop hundreds of times, at a microsecond or two for each NumPy call in it,
# and compiling takes a few seconds. The choice rests on sizes alone, so that it is repeatable.
_CALLS_TO_COMPILE = 8_000
_OVERHEAD = 8  # The bookkeeping of one interpreted step, as a number of NumPy calls.
_RELATIVE_GAP = 1e-8  # The share of itself by which Numba's order of sums may move an element.
# One that is near zero by cancellation may differ by this share of the largest element.
_GAP_OF_LARGEST = 1e-10


def scalar_loop(node: Apply, body: Kernel, is_while: bool) -> Kernel:
    """Run a ``ScalarLoop`` on all elements at once, dropping each as it finishes."""
    n_carried = len(node.outputs) - is_while

    def run(*inputs: Array) -> Any:
        shape = np.broadcast_shapes(*map(np.shape, inputs))
        limit, *state = (np.broadcast_to(x, shape).ravel() for x in inputs)
        results = [x.copy() for x in state[:n_carried]]
        finished = np.zeros(limit.size, dtype=bool)
        live = np.flatnonzero(limit > 0)
        state = [x[live] for x in state]
        step = 0
        while live.size:
            step += 1
            updates = [np.broadcast_to(x, live.shape) for x in body(*state)]
            state[:n_carried] = updates[:n_carried]
            until = updates[-1].astype(bool) if is_while else np.zeros(live.size, dtype=bool)
            done = until | (step >= limit[live])
            if done.any():
                finished[live] = until
                for result, x in zip(results, state, strict=False):
                    result[live[done]] = x[done]
                live, state = live[~done], [x[~done] for x in state]
        outputs = [x.reshape(shape) for x in [*results, *[finished] * is_while]]
        return outputs[0] if len(outputs) == 1 else outputs

    return run


def scan(node: Apply, body: Kernel) -> Kernel:
    """Run a ``Scan``. Its traced outputs are circular buffers that start with their past."""
    info = node.op.info
    taps = info.tap_array
    lags = [-min(tap) for tap in taps]
    writes = [*info.mit_mot_out_slices, *[(0,)] * (info.n_mit_sot + info.n_sit_sot)]
    counts = (info.n_seqs, len(taps), info.n_untraced_sit_sot, info.n_nit_sot, info.n_non_seqs)

    def run(n_steps: int, *inputs: Any) -> Any:
        supplied = iter(inputs)
        sequences, pasts, untraced, lengths, constants = (list(islice(supplied, n)) for n in counts)
        buffers = [np.array(past) for past in pasts]
        collected = [deque[Array](maxlen=int(length)) for length in lengths]
        done = 0
        while done < n_steps:
            reads = [
                buffer[(done + lag + tap) % len(buffer)].copy()
                for buffer, lag, offsets in zip(buffers, lags, taps, strict=True)
                for tap in offsets
            ]
            results = iter(body(*[x[done] for x in sequences], *reads, *untraced, *constants))
            for buffer, lag, offsets in zip(buffers, lags, writes, strict=True):
                for tap in offsets:
                    buffer[(done + lag + tap) % len(buffer)] = next(results)
            for values in collected:
                values.append(next(results))
            untraced = list(islice(results, len(untraced)))
            done += 1
            if info.as_while and next(results):
                break
        for k in range(info.n_mit_mot, len(buffers)):
            buffers[k] = _in_order(buffers[k], done + lags[k], stopped_early=done < n_steps)
        traces = [_trace(values, done < n_steps) for values in collected]
        outputs = [*buffers, *traces, *untraced]
        return outputs[0] if len(outputs) == 1 else outputs

    return run


def _trace(values: deque[Array], stopped_early: bool) -> Array:
    kept = np.array(values)
    unwritten = 0 if stopped_early else (values.maxlen or 0) - len(kept)
    return np.concatenate([kept, np.zeros((unwritten, *kept.shape[1:]), kept.dtype)])


def _in_order(buffer: Array, written: int, stopped_early: bool) -> Array:
    if written > len(buffer):
        return np.roll(buffer, -(written % len(buffer)), axis=0)
    buffer[written:] = 0
    return buffer[:written] if stopped_early else buffer


@dataclass(eq=False)
class Recurrence:
    """A ``Scan`` of ``n_calls`` NumPy calls a step, handed to Numba if that repays the compile."""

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
    made = node.op.make_node(*symbols).outputs
    outputs = made if len(made) > 1 else made[0]
    mode = pytensor.compile.mode.get_mode("NUMBA").excluding("scan")
    function = pytensor.function(symbols, outputs, mode=mode, on_unused_input="ignore")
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
