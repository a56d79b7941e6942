import numpy as np
import numpy.typing as npt

from opwright.arguments import real_number
from opwright.dtypes import Array
from opwright.registry.array_kernel import ArrayKernel, to_array
from opwright.registry.tuning import Tuning

_kernel = ArrayKernel("attention", "Attention", ("bias", "keep", "mask"), as_given=("keep", "mask"))


def attention(
    q: npt.ArrayLike,
    k: npt.ArrayLike,
    v: npt.ArrayLike,
    mask: npt.ArrayLike | None = None,
    scale: float | None = None,
    causal: bool = False,
    *,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
    tuning: Tuning | None = None,
) -> Array:
    """``softmax(scale * q @ k.T + mask) @ v``, for arrays of [batch, heads, length, size].

    Args:
        q: The queries.
        k: The keys. With fewer heads than ``q``, each serves a run of query heads.
        v: A value for each key.
        mask: Broadcasts to [batch, heads, queries, keys]. It is added to the scores, or is bool,
            and then True where a query may attend. A query that sees no key gets NaN.
        scale: By default, one over the root of the head size.
        causal: Hides later keys from each query, with the last query at the last key.
    """
    if not isinstance(causal, bool | np.bool_):
        raise TypeError(f"attention: causal must be True or False, not {causal!r}")
    attributes: dict[str, int | float | str] = {"grouped": 1, "causal": "last" if causal else ""}
    attributes |= {"by_size": 1} if scale is None else {"scale": real_number("scale", scale)}
    inputs: dict[str, npt.ArrayLike | None] = {"q": q, "k": k, "v": v}
    inputs |= dict.fromkeys(("bias", "keep", "mask"))
    if mask is not None:
        inputs |= _by_kind(to_array("mask", mask))
    result: Array = _kernel(inputs, attributes, out, threads, isa, tuning)
    return result


def _by_kind(mask: Array) -> dict[str, Array]:
    if mask.dtype == bool:
        return {"keep": mask}
    if "float" not in mask.dtype.name:
        raise TypeError(
            f"attention: the mask is {mask.dtype.name}; pass mask.astype(bool) if it marks the "
            "keys to attend to, or floats to have it added"
        )
    if mask.dtype == np.float64:  # its lowest number must stay finite, as in the other types
        limit = np.finfo(np.float32).max
        mask = np.where(np.isinf(mask), mask, mask.clip(-limit, limit))
    return {"mask": mask.astype(np.float32, copy=False)}
