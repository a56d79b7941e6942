"""What the norm kernels can take."""

import onnx_ir as ir

from opwright.registry.values import dtype_name, rank_of, shape_of, shape_text

NORMS = {"LayerNormalization": True, "RMSNormalization": False}
"""Whether each subtracts the mean."""
MERIT = "one pass over memory, with the variance from deviations"


def axis_count(x: ir.Value, axis: int) -> int | None:
    rank = rank_of(x)
    return -axis if axis < 0 else None if rank is None else rank - axis


def why_not_a_row(value: ir.Value, x: ir.Value, axis: int) -> str | None:
    """Why a scale or bias that broadcasts to X may not have one number for each column."""
    shape, count = shape_of(value), axis_count(x, axis)
    if dtype_name(value) != dtype_name(x):
        return f"{value.name!r} has another type than what is normalised"
    if shape is not None and count is not None and count > 0:
        own = (1,) * (count - len(shape)) + shape
        row = ((None,) * count + (shape_of(x) or ()))[-count:]
        if all(size == 1 for size in own[:-count]) and all(
            isinstance(size, int) and (size == wanted or (size > 1 and not isinstance(wanted, int)))
            for size, wanted in zip(own[-count:], row, strict=True)
        ):
            return None
    return f"{value.name!r} has shape {shape_text(value)}, not provably that of the normalised axes"
