"""NumPy drivers for the Ops that run an inner graph repeatedly."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from ppmle.arrays import Array
from ppmle.graph.evaluation.kernels import Kernel

type Body = Callable[..., list[Any]]


def scalar_loop(node: Apply, body: Body, is_while: bool) -> Kernel:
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


def scan(node: Apply, body: Body) -> Kernel:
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
        collected: list[list[Array]] = [[] for _ in lengths]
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
        traces = [
            _in_order(_padded(values, int(length)), min(done, int(length)), done < n_steps)
            for values, length in zip(collected, lengths, strict=True)
        ]
        outputs = [*buffers, *traces, *untraced]
        return outputs[0] if len(outputs) == 1 else outputs

    return run


def _padded(values: list[Array], length: int) -> Array:
    kept = np.array(values[-length:])
    return np.concatenate([kept, np.zeros((length - len(kept), *kept.shape[1:]), kept.dtype)])


def _in_order(buffer: Array, written: int, stopped_early: bool) -> Array:
    if written > len(buffer):
        return np.roll(buffer, -(written % len(buffer)), axis=0)
    buffer[written:] = 0
    return buffer[:written] if stopped_early else buffer
