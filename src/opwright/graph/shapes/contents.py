"""Follows the values of small tensors, so that shapes that a graph computes are known.

Only operators whose results NumPy gives bit for bit are here.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.dtypes import Array
from opwright.graph.shapes.facts import MOST_CONTENTS, Fact, Site, Unknown
from opwright.graph.shapes.rules import as_slice, slices
from opwright.graph.shapes.sizes import Size, Symbolic, at_least, exact_quotient, is_unwieldy

_TYPES = ir.DataType
_INDICES = (_TYPES.INT64, _TYPES.INT32)
# Half types are left out: their arithmetic is done in float32, and not rounded in between.
_COMPUTED = (*_INDICES, _TYPES.BOOL, _TYPES.FLOAT, _TYPES.DOUBLE)
_CAST = (*_COMPUTED, _TYPES.FLOAT16, _TYPES.BFLOAT16)


def contents_of(site: Site, results: Sequence[Fact]) -> list[Array | None]:
    """Of a standard node's outputs, whose types and shapes are known already."""
    if site.node.op_type == "Split":
        return [_by_rule(partial(_piece, results[:i]), site, r) for i, r in enumerate(results)]
    rule = _RULES.get(site.node.op_type) if len(results) == 1 else None
    return [_by_rule(rule, site, result) for result in results]


def _by_rule(rule: Callable[[Site, Fact], Any] | None, site: Site, result: Fact) -> Array | None:
    shape = result.static_shape
    if rule is None or shape is None or math.prod(shape) > MOST_CONTENTS:
        return None
    if result.dtype is None or result.dtype == _TYPES.STRING:
        return None
    with np.errstate(all="ignore"):
        array = np.asarray(rule(site, result)).reshape(shape)
    if array.dtype != object:
        return array.astype(result.dtype.numpy(), copy=False)
    if not any(isinstance(item, Symbolic | None) for item in array.flat):
        return array.astype(result.dtype.numpy())
    followed = result.dtype in (*_INDICES, _TYPES.BOOL) and any(i is not None for i in array.flat)
    return array if followed else None


def _fixed(site: Site, index: int) -> Array:
    if (array := site.fact(index).fixed) is None:
        raise Unknown
    return array


def _all(site: Site) -> list[Array]:
    return [site.contents(index) for index in range(len(site.facts))]


def _shape(site: Site, result: Fact) -> Array:
    return np.array(site.shape(0)[site.attribute("start") : site.attribute("end")], object)


def _cast(site: Site, result: Fact) -> Array:
    array, source, target = site.contents(0), site.fact(0).dtype, result.dtype
    if source == target or (array.dtype == object and {source, target} <= {*_INDICES}):
        return array
    if array.dtype == object or source not in _CAST or target not in _CAST:
        raise Unknown
    if target not in _COMPUTED:  # ONNX Runtime goes through float32, and so rounds twice
        return array.astype("float32")
    if target in _INDICES and not (np.abs(array.astype("float64")) < 2.0**31).all():
        raise Unknown
    return array


def _slice(site: Site, result: Fact) -> Array:
    array = site.contents(0)
    for axis, start, end, step in slices(site):
        if not isinstance(start, int) or not isinstance(end, int):
            raise Unknown
        kept = np.arange(array.shape[axis])[as_slice(start, end, step, array.shape[axis])]
        array = array.take(kept, axis)
    return array


def _piece(earlier: Sequence[Fact], site: Site, result: Fact) -> Array:
    axis = site.attribute("axis", 0)
    *before, own = ((fact.static_shape or ())[axis] for fact in (*earlier, result))
    return site.contents(0).take(range(sum(before), sum(before) + own), axis)


def _filled(site: Site, result: Fact) -> Array:
    value = site.attribute("value")
    return np.full(result.static_shape or (), 0 if value is None else value.numpy().ravel()[0])


def _range(site: Site, result: Fact) -> Array:
    if result.dtype not in _INDICES:
        raise Unknown
    return np.arange(*(site.numbers(index)[0] for index in range(3)))


def _where(site: Site, result: Fact) -> Array:
    condition, *choices = _all(site)
    chosen = np.where(condition.astype(bool), *choices)
    if condition.dtype != object:
        return chosen
    nothing = np.array(None)
    return np.where(condition == nothing, nothing, chosen)


def _arithmetic(
    numeric: Callable[..., Any], symbolic: Callable[..., Any] | None, site: Site, result: Fact
) -> Any:
    """``symbolic`` takes the site, and then one size for each operand."""
    if site.fact(0).dtype not in _COMPUTED:
        raise Unknown
    arrays = _all(site)
    if all(array.dtype != object for array in arrays):
        return numeric(*arrays)
    if symbolic is None or site.fact(0).dtype not in _INDICES:
        raise Unknown

    def one(*sizes: Size | None) -> Any:
        if None in sizes:
            return None
        if all(isinstance(size, int) for size in sizes):
            return numeric(*map(np.int64, sizes)).item()  # type: ignore[arg-type]
        found = symbolic(site, *sizes)
        return None if isinstance(found, Symbolic) and is_unwieldy(found) else found

    return np.frompyfunc(one, len(arrays), 1)(*(array.astype(object) for array in arrays))


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise Unknown
    return (a - np.fmod(a, b)) // b  # towards zero


def _divide_sizes(site: Site, a: Size, b: Size) -> Size | None:
    if at_least(a, 0) and at_least(b, 0):
        return site.symbols.floor_quotient(a, b)
    return exact_quotient(a, b)


def _modulo(site: Site, result: Fact) -> Any:
    a, b = _fixed(site, 0), _fixed(site, 1)
    if result.dtype not in _INDICES or not b.all():
        raise Unknown
    return np.fmod(a, b) if site.attribute("fmod") else np.mod(a, b)


def _extreme(pick: Callable[[Array, Array], Array], *arrays: Array) -> Array:
    if any(array.dtype.kind == "f" and not np.all(np.abs(array) > 0) for array in arrays):
        raise Unknown  # runtimes differ over NaN and the sign of zero
    return reduce(pick, arrays)


def _least(site: Site, *sizes: Size) -> Size | None:
    return reduce(site.symbols.least, sizes) if all(at_least(s, 0) for s in sizes) else None


def _greatest(site: Site, *sizes: Size) -> Size:
    return reduce(
        lambda a, b: a if at_least(a, b) else b + site.symbols.positive_part(a - b), sizes
    )


def _less(a: Size, b: Size) -> bool | None:
    return True if at_least(b, a + 1) else False if at_least(a, b) else None


def _equal(site: Site, a: Size, b: Size) -> bool | None:
    return True if a == b else False if _less(a, b) or _less(b, a) else None


def _count(site: Site, result: Fact) -> Array:
    if result.dtype not in _INDICES or result.static_shape not in ((), (1,)):
        raise Unknown
    sizes: list[Any] = site.elements(0)
    return np.array(None if None in sizes else math.prod(sizes), object)


def _largest(site: Site, result: Fact) -> Any:
    if result.dtype not in _INDICES or result.static_shape not in ((), (1,)):
        raise Unknown
    return _fixed(site, 0).max()


_ARITHMETIC: dict[str, tuple[Callable[..., Any], Callable[..., Any] | None]] = {
    "Abs": (np.abs, lambda site, a: a if at_least(a, 0) else None),
    "Add": (operator.add, lambda site, a, b: a + b),
    "And": (np.logical_and, None),
    "Ceil": (np.ceil, None),
    "Div": (_divide, _divide_sizes),
    "Equal": (np.equal, _equal),
    "Floor": (np.floor, None),
    "Greater": (np.greater, lambda site, a, b: _less(b, a)),
    "GreaterOrEqual": (np.greater_equal, lambda site, a, b: _less(b, a + 1)),
    "Less": (np.less, lambda site, a, b: _less(a, b)),
    "LessOrEqual": (np.less_equal, lambda site, a, b: _less(a, b + 1)),
    "Max": (partial(_extreme, np.maximum), _greatest),
    "Min": (partial(_extreme, np.minimum), _least),
    "Mul": (operator.mul, lambda site, a, b: a * b),
    "Neg": (operator.neg, lambda site, a: -a),
    "Not": (np.logical_not, None),
    "Or": (np.logical_or, None),
    "Sqrt": (np.sqrt, None),
    "Sub": (operator.sub, lambda site, a, b: a - b),
}
RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_RULES: dict[str, Callable[[Site, Fact], Any]] = {
    **{name: partial(_arithmetic, *forms) for name, forms in _ARITHMETIC.items()},
    **dict.fromkeys((*RESHAPING, "Identity"), lambda site, result: site.contents(0)),
    "Cast": _cast,
    "CastLike": _cast,
    "Concat": lambda site, result: np.concatenate(_all(site), site.attribute("axis")),
    "ConstantOfShape": _filled,
    "Expand": lambda site, result: np.broadcast_to(site.contents(0), result.static_shape or ()),
    "Gather": lambda site, _: site.contents(0).take(_fixed(site, 1), site.attribute("axis", 0)),
    "Mod": _modulo,
    "NonZero": lambda site, result: _fixed(site, 0).nonzero(),
    "Range": _range,
    "ReduceMax": _largest,
    "ReduceProd": _count,
    "Shape": _shape,
    "Size": lambda site, result: np.array(math.prod(site.shape(0)), object),
    "Slice": _slice,
    "Transpose": lambda site, result: site.contents(0).transpose(site.attribute("perm")),
    "Where": _where,
}
