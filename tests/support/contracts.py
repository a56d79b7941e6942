"""Holds results to an operator's reference and error bound."""

import numpy as np

import opwright as ow
from opwright.registry import store
from opwright.registry.tuning import tuning_parameters

ISAS = ow.cpu_info().isas
BEST = ISAS[-1].removesuffix("_bf16")


def assert_meets_contract(op_type, result, *inputs, domain="", **attributes):
    domain = "com.microsoft" if op_type in ("CDist", "BiasGelu") else domain
    operator = store.find_operator(domain, op_type)
    exact = operator.reference(*inputs, **attributes)
    exact = exact[0] if isinstance(exact, tuple) else exact
    assert (result.shape, result.dtype) == (exact.shape, inputs[0].dtype)
    got, finite = result.astype(exact.dtype), np.isfinite(exact)
    np.testing.assert_array_equal(got[~finite], exact[~finite])
    with np.errstate(invalid="ignore"):
        excess = np.abs(got - exact) - operator.error_bound(exact, *inputs, **attributes)
    assert (excess[finite] <= 0).all(), f"over the bound by {np.max(excess[finite])}"


def normal(dtype, *shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def default_of(key):
    return tuning_parameters().where(key=key)[0].default
