import numpy as np

from opwright.dtypes import Array


def pack(x: Array, live: Array, axis: int = 1) -> Array:
    tokens = np.moveaxis(x, axis, 1)
    tokens = np.broadcast_to(tokens, (*live.shape, *tokens.shape[2:]))
    return np.moveaxis(tokens[live][None], 1, axis)


def unpack(x: Array, live: Array, shown: Array | None = None, axis: int = 1) -> Array:
    [tokens] = np.moveaxis(x, axis, 1)
    padded = np.zeros((*live.shape, *tokens.shape[1:]), x.dtype)
    padded[live] = tokens
    if shown is not None:
        padded[~shown] = 0
    return np.moveaxis(padded, 1, axis)
