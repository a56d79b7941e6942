"""The registry's cases and references, in the forms that onnx's own tools take."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper
from onnx.reference.op_run import OpRun

from opwright.dtypes import Array, epsilon
from opwright.graph.builder import GraphBuilder
from opwright.registry import lookup, store
from opwright.registry.cases import Case
from opwright.registry.operator import Operator

_KINDS = ("TEST", "BENCHMARK")


def case_model(
    operator: Operator, case: Case, inputs: Sequence[Array | None]
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model of one node, and its feeds."""
    schema, g = lookup.schema(operator.op_type, operator.domain), GraphBuilder()
    if not operator.domain and operator.since > g.opset:
        g = GraphBuilder(operator.since)
    feeds: dict[str, Array] = {}
    values: list[ir.Value | None] = []
    for index, (parameter, array) in enumerate(zip(schema.inputs, inputs, strict=False)):
        if array is None:
            values.append(None)
        elif index in case.constants:
            values.append(g.constant(array, name=parameter.name))
        else:
            values.append(g.input(parameter.name, array.dtype, array.shape))
            feeds[parameter.name] = array
    outputs = g.node(operator.op_type, *values, domain=operator.domain, **case.attributes)
    for parameter, value in zip(schema.outputs, outputs, strict=False):
        g.output(value, parameter.name)
    return g.model(), feeds


def _attributes(operator: Operator, node: onnx.NodeProto) -> dict[str, Any]:
    attributes = map(ir.serde.deserialize_attribute, node.attribute)
    return operator.attributes_of(ir.Node(node.domain, node.op_type, [], attributes))


def _exact(operator: Operator, inputs: Sequence[Any], attributes: Any) -> tuple[Array, ...]:
    assert operator.reference is not None
    results = operator.reference(*inputs, **attributes)
    return tuple(map(np.asarray, results if isinstance(results, tuple | list) else [results]))


def _rounded(operator: Operator, inputs: Sequence[Any], exact: Sequence[Array]) -> list[Array]:
    """The reference's results in the types that the schema gives the outputs."""
    schema = lookup.schema(operator.op_type, operator.domain)
    dtypes = schema.output_types([None if x is None else x.dtype.name for x in inputs])
    with np.errstate(over="ignore"):
        return [x.astype(dtype or x.dtype) for x, dtype in zip(exact, dtypes, strict=False)]


def reference_ops() -> list[type[OpRun]]:
    """Our references, for ``onnx.reference.ReferenceEvaluator(model, new_ops=reference_ops())``.

    Each computes in higher precision and rounds once.
    """
    return [
        type(op.op_type, (OpRun,), {"op_domain": op.domain, "_run": _evaluation(op)})
        for op in store.all_operators()
        if op.reference is not None and (op.domain or not op.gives_way)  # onnx's have every form
    ]


def _evaluation(operator: Operator) -> Callable[..., tuple[Array, ...]]:
    def run(self: OpRun, *inputs: Any, **unused: Any) -> tuple[Array, ...]:
        attributes = _attributes(operator, self.onnx_node)
        results = _rounded(operator, inputs, _exact(operator, inputs, attributes))
        return tuple(results[: len(self.onnx_node.output)])

    return run


def export_cases(folder: str | os.PathLike[str], kind: str = "TEST") -> list[Path]:
    """Write each case of that kind as a folder in the layout of ONNX's backend tests.

    Each holds ``model.onnx``, the inputs and the reference's outputs in ``test_data_set_0``, and
    in ``data.json`` the tolerances that follow from the operator's error bound.
    """
    if kind not in _KINDS:
        raise ValueError(f"unknown kind {kind!r}; the known ones are {', '.join(_KINDS)}")
    written: list[Path] = []
    for operator in store.all_operators():
        for case in operator.cases() if operator.reference else ():
            if case.kind == kind:
                parts = "test", operator.domain, operator.op_type, case.dtype, case.name
                path = Path(folder, re.sub(r"\W", "_", "_".join(filter(None, parts)).lower()))
                if path in written:
                    raise ValueError(f"two cases of {operator.op_type} would share {path.name}")
                _write_case(path, operator, case)
                written.append(path)
    return written


def _write_case(folder: Path, operator: Operator, case: Case) -> None:
    inputs = case.inputs()
    model, feeds = case_model(operator, case, inputs)
    attributes = _attributes(operator, model.graph.node[0])
    exact = _exact(operator, inputs, attributes)
    names = (output.name for output in model.graph.output)
    expected = dict(zip(names, _rounded(operator, inputs, exact), strict=False))
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for role, arrays in (("input", feeds), ("output", expected)):
        for index, (name, array) in enumerate(arrays.items()):
            onnx.save_tensor(numpy_helper.from_array(array, name), data / f"{role}_{index}.pb")
    if operator.error_bound is not None:
        bound = np.asarray(operator.error_bound(exact[0], *inputs, **attributes))
        # The layout has one pair of tolerances, where the bound has a figure per element.
        largest = float(np.max(bound, initial=0, where=np.isfinite(bound)))
        (folder / "data.json").write_text(
            json.dumps({"rtol": epsilon(next(iter(expected.values())).dtype), "atol": largest})
        )
    elif all(array.dtype.kind in "biu" for array in expected.values()):
        (folder / "data.json").write_text(json.dumps({"rtol": 0, "atol": 0}))
