import numpy as np

from opwright.domains.standard.gemm.reference import accumulation_bound
from opwright.dtypes import Array


def reference(a: Array, b: Array) -> Array:
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    return np.asarray(a.astype(wide) @ b.astype(wide))


def error_bound(exact: Array, a: Array, b: Array) -> Array:
    return accumulation_bound(exact, reference(np.abs(a), np.abs(b)), a.shape[-1], a.dtype)
