"""The values over which an unknown count is summed, which follow its distribution.

Each count has its least value as a node, since that may be a point mass, and then a window of
evenly spaced nodes. A window is settled when the terms fall away at both its ends, and the
geometric series that continues them there is negligible. That series bounds the tail if the terms
are log-concave, as those of Poisson and binomial counts are.

A wide and smooth distribution is summed from every n-th value. The error of that falls as
exp(-2π² (σ/n)²), and it is checked by comparing the even nodes with the odd ones.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.model.discrete.states import FIRST_WIDTH, Blocks, Discrete, Nodes, States, all_values

# The most that either tail may hold, as a share of its block's likelihood.
TAIL = 1e-13
# A new window reaches this far beyond, in log density, so that the next point can keep it.
_SLACK = 5.0
# The sums over the even and the odd nodes may differ by this share. Their errors are opposite,
# and that of all the nodes is about its fourth power.
_HALVES_AGREE = 1e-4
# A distribution that is narrower than this is summed over every value.
_WIDEST_PLAIN = 128
# Beyond this, log Γ has too few digits left for the differences that a probability needs.
_LARGEST_COUNT = 1e10
_MOST_ROUNDS = 60
_GROWTH = 4  # A window that has not found the end of its distribution reaches this much further.


class Window(NamedTuple):
    """The first node and the spacing for each element, and the number of nodes."""

    start: Vector
    stride: Vector
    width: int


type Windows = Mapping[int, Window]


def first_windows(blocks: Blocks) -> Windows:
    """One for each count, by its position among the latents."""
    return {
        k: Window(latent.lower.ravel() + 1, np.ones(latent.lower.size), FIRST_WIDTH)
        for k, latent in enumerate(blocks.latents)
        if latent.is_count
    }


def nodes_in(blocks: Blocks, windows: Windows) -> list[Nodes]:
    return [
        _nodes(latent, windows[k]) if k in windows else all_values(latent)
        for k, latent in enumerate(blocks.latents)
    ]


def _nodes(latent: Discrete, window: Window) -> Nodes:
    values = window.start + window.stride * np.arange(window.width)[:, None]
    weights = np.broadcast_to(window.stride, values.shape)
    least = latent.lower.reshape(1, -1)
    return Nodes(np.vstack([least, values]), np.vstack([np.ones(least.shape), weights]))


class Settled(NamedTuple):
    """``table`` has the log joint density of each state in each block, with its weight."""

    windows: Windows
    states: States
    table: Matrix


def settled(
    blocks: Blocks,
    joint: Callable[[States], Matrix],
    windows: Windows,
    *,
    every_value: bool = False,
) -> Settled | None:
    """The windows that hold the whole sum, found from these. None if there are none."""
    for attempt in range(_MOST_ROUNDS):
        nodes = nodes_in(blocks, windows)
        if not blocks.can_hold([len(own.values) for own in nodes]):
            return None
        table = joint(states := blocks.states(nodes))
        moved = {}
        for k, window in windows.items():
            terms = _terms(blocks, k, table.reshape(blocks.shape(nodes)))
            lower = blocks.latents[k].lower.ravel()
            moved[k] = _moved(window, terms, lower, every_value, may_narrow=not attempt)
        if all(moved[k] is windows[k] for k in windows):
            return Settled(windows, states, table)
        if any(own.start.max() + own.stride.max() > _LARGEST_COUNT for own in moved.values()):
            return None
        windows = moved
    return None


def _terms(blocks: Blocks, k: int, table: Matrix) -> Matrix:
    """Nodes by states of the finite latents by elements. Each such state has a hill of its own."""
    counts = [slot for slot, j in enumerate(blocks.owners) if blocks.latents[j].is_count]
    slots, parts = blocks.slots(k), []
    for slot in np.unique(slots):
        others = tuple(axis for axis in counts if axis != slot)
        own = np.moveaxis(logsumexp(table, others, keepdims=True) if others else table, slot, 0)
        parts.append(own.reshape(len(own), -1, blocks.count))
    by_element = np.stack(parts)[slots - slots.min(), ..., blocks.of_elements[k]]
    return np.moveaxis(by_element, 0, -1)


@np.errstate(all="ignore")
def _moved(
    window: Window, terms: Matrix, lower: Vector, every_value: bool, *, may_narrow: bool
) -> Window:
    """The same window if it is settled, and otherwise the next to try."""
    start, stride, width = window
    at_least, terms = terms[0], terms[1:]
    peak = terms.max(axis=0)
    terms = np.where(np.isfinite(peak), terms - peak, -np.inf)
    is_at_floor = start == lower + 1
    is_empty = ~np.isfinite(peak).any(axis=0)
    is_certain = is_empty & is_at_floor & (stride == 1) & np.isfinite(at_least).any(axis=0)
    is_lost = is_empty & ~is_certain
    open_below = _has_tail(terms[0], terms[1]) & ~is_at_floor
    open_above = _has_tail(terms[-1], terms[-2])
    is_coarse = (stride > 1) & (every_value | ~_is_smooth(terms))
    is_wrong = is_lost | open_below | open_above | is_coarse

    matters = (terms > np.log(TAIL) - _SLACK).any(axis=1)
    first, last = matters.argmax(axis=0), width - 1 - matters[::-1].argmax(axis=0)
    reach = _GROWTH * stride * width
    low = np.where(open_below, start - reach, start + stride * (first - 1))
    high = np.where(open_above | is_lost, start + reach, start + stride * (last + 1))
    low = np.where(is_lost, lower + 1, np.maximum(low, lower + 1))
    length = np.where(is_certain, 1, high - low + 1)
    is_wasteful = may_narrow and width > 2 * max((length / stride).max(), FIRST_WIDTH)
    if not (is_wrong.any() or is_wasteful):
        return window

    is_open = is_lost | open_below | open_above
    # A coarse rule that cannot be improved by a closer look needs more nodes.
    is_stuck = is_coarse & ~is_open & (_stride(length, width) >= stride)
    plain = np.where(is_open & (length > _WIDEST_PLAIN), 0, length).max()
    new_width = plain if every_value else min(max(plain, length.max() / 2), _WIDEST_PLAIN)
    if is_wrong.any():
        new_width = max(new_width, 2 * width if is_stuck.any() else width)
    new_width = int(max(new_width, FIRST_WIDTH))
    return Window(low, _stride(length, new_width), new_width)


def _stride(length: Vector, width: int) -> Vector:
    """It is odd, so as to see a density that differs between even and odd counts."""
    return np.ceil(length / width) // 2 * 2 + 1


def _has_tail(end: Matrix, before: Matrix) -> Mask:
    """Whether the geometric series that continues these two log terms is more than negligible."""
    ratio = end - before
    is_small = (ratio < 0) & (end + ratio - np.log(-np.expm1(ratio)) < np.log(TAIL))
    return (np.isfinite(end) & ~is_small).any(axis=0)


def _is_smooth(terms: Matrix) -> Mask:
    """Whether the terms begin and end gently, and the even and the odd ones have the same sum."""
    shares, is_possible = np.exp(terms), np.isfinite(terms)
    even, odd = shares[::2].sum(axis=0), shares[1::2].sum(axis=0)
    padded = np.pad(is_possible, [(1, 1), (0, 0), (0, 0)])
    is_cut = (is_possible & ~(padded[:-2] & padded[2:]) & (shares > TAIL)).any(axis=0)
    return ((np.abs(even - odd) <= _HALVES_AGREE * even) & ~is_cut).all(axis=0)
