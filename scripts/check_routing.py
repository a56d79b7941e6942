"""Checks, on an emulated CPU whose best ISA is the argument, that a float16 Gemm routes rightly."""

import sys

import numpy as np
import onnx

import opwright as ow


def main(isa: str) -> None:
    assert ow.cpu_info().isas[-1] == isa, ow.cpu_info()
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 20]>
        g (float16[3, 40] a, float16[40, 20] b) => (float16[3, 20] y) { y = Gemm(a, b) }"""
    )
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape) for shape in ((3, 40), (40, 20)))
    session = ow.Session(model)
    [result] = session.run(None, {"a": a.astype("float16"), "b": b.astype("float16")})
    np.testing.assert_array_equal(result, a @ b)

    registered = [
        row.name for row in ow.kernels().where(domain="", op_type="Gemm", dtype="float16")
    ]
    [row] = session.explain()
    expected = ("promoted", []) if isa == "scalar" else ("native", [f"gemm.f16.{isa}"])
    assert (row.route, registered) == expected, row
    assert list(ow.kernel_usage()) == registered
    print(f"{isa}: float16 Gemm is {row.route}: {row.reason}")


if __name__ == "__main__":
    main(sys.argv[1])
