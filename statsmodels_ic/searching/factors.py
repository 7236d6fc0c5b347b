"""Steps on stacks of triangular factors. The last axis runs over the nodes of the tree."""

from __future__ import annotations

import numpy as np

from ..numerics import Array


def leave_out(factor: Array, width: int, out: Array) -> Array:
    """Write to `out` the triangular factor without the first `width` columns."""
    loose = factor[:width, width:]
    for j in range(len(out)):
        row, head, loose = factor[width + j, width + j :], loose[:, 0], loose[:, 1:]
        squares = head[0] * head[0] if width == 1 else np.einsum("cb,cb->b", head, head)
        squares += row[0] * row[0]
        length = np.sqrt(squares, out=out[j, j])
        if j + 1 == len(out):
            break
        cosine, sine = row[0] / length, head / length
        new = np.multiply(cosine, row[1:], out=out[j, j + 1 :])
        if width == 1:
            new += sine * loose[0]
            loose = cosine * loose
            loose -= sine * row[1:]
        else:
            new += np.einsum("cb,ckb->kb", sine, loose)
            loose = loose - (sine / (1 + cosine))[:, None] * (row[1:] + new)
    return out


def extend_sums(
    factor: Array, width: int, noise: Array, second: Array, *first: Array
) -> list[Array]:
    """Add a term's coefficients to the sums, by back-substitution.

    The sums are of vectors ``(-coefficients, 1)``, which each row of the factor sends to noise.
    Only shrunken coefficients need `first`: otherwise it is the last row of `second`.
    """
    size, _, count = factor.shape
    seconds, firsts = np.empty((size, size, count)), np.empty((len(first), size, count))
    seconds[width:, width:] = second
    for whole, part in zip(firsts, first, strict=True):
        whole[width:] = part
    for j in reversed(range(width)):
        inverse, rest = -1 / factor[j, j], slice(j + 1, None)
        row = factor[j, rest] * inverse
        for whole in firsts:
            np.einsum("kb,kb->b", row, whole[rest], out=whole[j])
        seconds[rest, j] = np.einsum("ikb,kb->ib", seconds[rest, rest], row, out=seconds[j, rest])
        np.einsum("kb,kb->b", row, seconds[j, rest], out=seconds[j, j])
        inverse *= inverse
        seconds[j, j] += np.multiply(inverse, noise, out=inverse)
    return [seconds, *firsts]
