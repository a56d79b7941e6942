import onnx_ir as ir

from opwright.domains.com_microsoft.cdist.arrays import DTYPES
from opwright.domains.com_microsoft.cdist.cases import cases
from opwright.domains.com_microsoft.cdist.decomposition import decompose
from opwright.domains.com_microsoft.cdist.fusions import FUSIONS
from opwright.domains.com_microsoft.cdist.gradient import gradient
from opwright.domains.com_microsoft.cdist.reference import error_bound, reference
from opwright.domains.com_microsoft.cdist.signature import SCHEMA, shape_rule
from opwright.extending.register import register_operator
from opwright.registry.backends import OnnxRuntimeBackend, native_everywhere
from opwright.registry.native import native_memory


def _unknown_to_onnxruntime(node: ir.Node) -> str | None:
    metric = node.attributes.get_string("metric", "sqeuclidean")
    return (
        None
        if metric in ("sqeuclidean", "euclidean")
        else f"ONNX Runtime lacks the {metric} metric"
    )


register_operator(
    "CDist",
    "com.microsoft",
    schema=SCHEMA,
    shape_rule=shape_rule,
    memory=native_memory("CDist"),
    gradient=gradient,
    reference=reference,
    error_bound=error_bound,
    backends=(
        *native_everywhere(
            "CDist", "subtracts before it squares, so it is accurate far from the origin"
        ),
        OnnxRuntimeBackend(
            family="cdist",
            dtypes=DTYPES,
            declines=_unknown_to_onnxruntime,
            last_resort=True,
            warning="ONNX Runtime's CDist loses accuracy far from the origin",
        ),
    ),
    fusions=FUSIONS,
    decomposition=decompose,
    cases=cases,
)
