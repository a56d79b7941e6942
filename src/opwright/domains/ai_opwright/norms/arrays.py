import numpy.typing as npt

from opwright.arguments import real_number
from opwright.dtypes import Array
from opwright.registry.array_kernel import ArrayKernel
from opwright.registry.tuning import Tuning

_OPTIONAL = ("scale", "bias", "residual")
_layer_norm = ArrayKernel("layer_norm", "LayerNormalization", _OPTIONAL)
_rms_norm = ArrayKernel("rms_norm", "RMSNormalization", _OPTIONAL)


def layer_norm(
    x: npt.ArrayLike,
    scale: npt.ArrayLike | None,
    bias: npt.ArrayLike | None = None,
    residual: npt.ArrayLike | None = None,
    epsilon: float = 1e-5,
    *,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
    tuning: Tuning | None = None,
) -> Array:
    """``(z - mean) / sqrt(variance + epsilon) * scale + bias`` along the last axis.

    ``z`` is ``x + residual``. The scale and the bias are as long as that axis.
    """
    inputs = {"x": x, "scale": scale, "bias": bias, "residual": residual}
    result: Array = _layer_norm(inputs, _attributes(epsilon), out, threads, isa, tuning)
    return result


def rms_norm(
    x: npt.ArrayLike,
    scale: npt.ArrayLike | None,
    residual: npt.ArrayLike | None = None,
    epsilon: float = 1e-5,
    *,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
    tuning: Tuning | None = None,
) -> Array:
    """``z / sqrt(mean(z ** 2) + epsilon) * scale`` along the last axis; ``z = x + residual``."""
    inputs = {"x": x, "scale": scale, "bias": None, "residual": residual}
    result: Array = _rms_norm(inputs, _attributes(epsilon), out, threads, isa, tuning)
    return result


def _attributes(epsilon: float) -> dict[str, int | float | str]:
    if not (number := real_number("epsilon", epsilon)) >= 0:
        raise ValueError(f"epsilon must be 0 or more, not {epsilon}")
    return {"epsilon": number}
