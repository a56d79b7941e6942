"""The shapes that onnx's own inference loses once sizes are symbolic. It does the rest."""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import zip_longest

from opwright.graph.shapes.facts import Site, Unknown
from opwright.graph.shapes.sizes import (
    Size,
    Sizes,
    Symbols,
    at_least,
    exact_quotient,
    newest_symbol,
    product,
)

ENDLESS = 2**31 - 1  # as the end of a Slice, ONNX Runtime takes this for "to the end" too


def _broadcast(symbols: Symbols, shapes: Iterable[Iterable[Size]]) -> Sizes:
    columns = zip_longest(*(list(shape)[::-1] for shape in shapes), fillvalue=1)
    return tuple(reduce(symbols.broadcast, column) for column in columns)[::-1]


def _elementwise(site: Site) -> Sizes:
    if site.opset < 7:
        raise Unknown
    return _broadcast(site.symbols, map(site.shape, range(len(site.facts))))


def _matmul(site: Site) -> Sizes:
    a, b = site.shape(0), site.shape(1)
    return *_broadcast(site.symbols, (a[:-2], b[:-2])), *a[-2:-1], *b[1:][-1:]


def _listed(site: Site, index: int) -> Sizes:
    return tuple(map(site.or_lost, site.elements(index)))


def _reshape(site: Site) -> Sizes:
    source, target = site.fact(0).shape, site.elements(1)
    sizes: list[Size | None] = []
    for axis, size in enumerate(target):
        if size == 0 and not site.attribute("allowzero"):
            sizes.append(None if source is None else source[axis])
        else:  # a difference of sizes may be the -1
            sizes.append(size if size is not None and at_least(size, 0) else None)
    if source is not None and sizes.count(None) == 1:
        total, others = product(source), product(size for size in sizes if size is not None)
        rest = exact_quotient(total, others)
        if rest is None and isinstance(total, int) and isinstance(others, int):
            raise Unknown
        sizes[sizes.index(None)] = site.symbols.floor_quotient(total, others)
    return tuple(map(site.or_lost, sizes))


def _flatten(site: Site) -> Sizes:
    shape, axis = site.shape(0), site.attribute("axis", 1)
    return product(shape[:axis]), product(shape[axis:])


def _concat(site: Site) -> Sizes:
    columns = list(zip(*map(site.shape, range(len(site.facts))), strict=True))
    sizes = [min(column, key=newest_symbol) for column in columns]  # they must all be equal
    axis = site.attribute("axis")
    sizes[axis] = sum(columns[axis])
    return tuple(sizes)


def _range(site: Site) -> Sizes:
    dtype = site.fact(0).dtype
    (start,), (limit,), (step,) = site.elements(0), site.elements(1), site.numbers(2)
    if dtype is None or not dtype.is_integer() or start is None or limit is None:
        raise Unknown
    return (_steps(site.symbols, limit - start if step > 0 else start - limit, abs(step)),)


def _steps(symbols: Symbols, span: Size, step: int) -> Size:
    return symbols.floor_quotient(symbols.positive_part(span) + (step - 1), step)


def slices(site: Site) -> list[tuple[int, Size | None, Size | None, int]]:
    """A Slice's axis, start, end and step, for each axis that it names."""
    starts, ends = site.elements(1, "starts"), site.elements(2, "ends")
    axes, steps = site.numbers(3, "axes", range(len(starts))), site.numbers(4, "", [1] * len(ends))
    return list(zip(axes, starts, ends, steps, strict=True))


def _slice(site: Site) -> Sizes:
    sizes = list(site.shape(0))
    for axis, start, end, step in slices(site):
        sizes[axis] = site.or_lost(_sliced(site.symbols, sizes[axis], start, end, step))
    return tuple(sizes)


def as_slice(start: int, end: int, step: int, length: int) -> slice:
    """Python's own takes nothing where a backward slice starts before the first element."""
    if step < 0 and end >= ENDLESS:
        raise Unknown  # ONNX Runtime and the standard disagree
    return slice(max(start, -length) if step < 0 else start, end, step)


def _sliced(
    symbols: Symbols, length: Size, start: Size | None, end: Size | None, step: int
) -> Size | None:
    if isinstance(length, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(length)[as_slice(start, end, step, length)])
    if start is None or end is None:
        return None
    if step < 0:
        whole = start == -1 and at_least(-ENDLESS, end)
        return _steps(symbols, length, -step) if whole else None

    def position(index: Size) -> Size | None:
        if at_least(index, ENDLESS):
            return length
        if at_least(index, 0):
            return symbols.least(index, length)
        if at_least(-length, index):  # even if both are 0, and so it counts from the start
            return 0
        return symbols.positive_part(length + index) if at_least(-1, index) else None

    first, last = position(start), position(end)
    return None if first is None or last is None else _steps(symbols, last - first, step)


def _tile(site: Site) -> Sizes:
    return tuple(a * b for a, b in zip(site.shape(0), _listed(site, 1), strict=True))


def _pad(site: Site) -> Sizes:
    sizes, pads = list(site.shape(0)), site.elements(1, "pads")
    axes = site.numbers(3, "", range(len(sizes)))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        known = None if before is None or after is None else sizes[axis] + before + after
        sizes[axis] = site.or_lost(known)
    return tuple(sizes)


def _resize(site: Site) -> Sizes:
    """Where it is told the sizes, and not the scales."""
    sizes = list(site.shape(0))
    if not site.given(3) or site.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unknown
    for axis, size in zip(site.attribute("axes", range(len(sizes))), _listed(site, 3), strict=True):
        sizes[axis] = size
    return tuple(sizes)


def _non_zero(site: Site) -> Sizes:
    array = site.fact(0).fixed
    if array is None or not array.ndim:  # ONNX Runtime and the standard disagree about a scalar
        raise Unknown
    return array.ndim, len(array.nonzero()[0])


def _windows(site: Site, channels: Size, kernel: Iterable[Size]) -> Sizes:
    batch, _, *spatial = site.shape(0)
    rank, mode = len(spatial), site.attribute("auto_pad", "NOTSET")
    pads = site.attribute("pads", [0] * 2 * rank) if mode == "NOTSET" else [0] * 2 * rank
    strides, dilations = (site.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    sizes = []
    for axis, (length, width) in enumerate(zip(spatial, kernel, strict=True)):
        stride, reach = strides[axis], (width - 1) * dilations[axis] + 1
        if mode.startswith("SAME"):
            if dilations[axis] != 1:
                raise Unknown
            sizes.append(_steps(site.symbols, length, stride))
            continue
        room = length + pads[axis] + pads[rank + axis] - reach
        if isinstance(room, int) and room < 0:
            raise Unknown
        if site.attribute("ceil_mode"):
            # The last window may hang over the end, but must start before the padding there.
            starts = _steps(site.symbols, length + pads[axis], stride)
            hanging = site.symbols.floor_quotient(room + (2 * stride - 1), stride)
            sizes.append(site.symbols.least(hanging, starts))
        else:
            sizes.append(site.symbols.floor_quotient(room + stride, stride))
    return batch, channels, *sizes


def _pool(site: Site) -> Sizes:
    return _windows(site, site.shape(0)[1], site.attribute("kernel_shape"))


def _conv(site: Site) -> Sizes:
    return _windows(site, site.shape(1)[0], site.shape(1)[2:])


BROADCASTING = frozenset(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor""".split()  # noqa: SIM905
)
ELEMENTWISE = BROADCASTING | set(
    """Abs Cast Ceil Clip Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsNaN LeakyRelu
    Log Mish Neg Not Reciprocal Relu Selu Sigmoid Sign Sin Softplus Sqrt Tanh""".split()  # noqa: SIM905
)
RULES: dict[str, Callable[[Site], Sizes]] = {
    **dict.fromkeys(BROADCASTING, _elementwise),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    "Concat": _concat,
    "ConstantOfShape": lambda site: _listed(site, 0),
    "Conv": _conv,
    "ConvInteger": _conv,
    "Expand": lambda site: _broadcast(site.symbols, (site.shape(0), _listed(site, 1))),
    "Flatten": _flatten,
    "MatMul": _matmul,
    "MatMulInteger": _matmul,
    "NonZero": _non_zero,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Tile": _tile,
}
"""Each gives the shape that all of a node's outputs have."""
