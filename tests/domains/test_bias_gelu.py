import itertools

import mpmath
import numpy as np
import pytest
from support.contracts import ISAS, assert_meets_contract, default_of, normal

import opwright as ow
from opwright.domains.com_microsoft.bias_gelu.arrays import DTYPES
from opwright.domains.standard.gelu.reference import bound_at, reference
from opwright.dtypes import SHORT_NAMES

every_kernel = pytest.mark.parametrize(("isa", "dtype"), list(itertools.product(ISAS, DTYPES)))


def bits(array):
    return array.view(f"u{array.itemsize}")


def relative_errors_against_mpmath(z, values):
    with mpmath.workdps(40):
        exact = [x * mpmath.ncdf(x) for x in map(mpmath.mpf, z)]
        got = [mpmath.mpf(np.format_float_scientific(v, 30, unique=False)) for v in values]
        return np.array([float(abs(g / e - 1)) for g, e in zip(got, exact, strict=True)])


def test_the_reference_agrees_with_mpmath():
    z = np.linspace(-30, 9, 400)
    errors = relative_errors_against_mpmath(z, reference(z))
    # Rounding the argument of erfc costs a factor of z squared.
    assert (errors < 50 * np.finfo(np.longdouble).eps * (1 + z * z)).all()


@pytest.mark.parametrize("isa", ISAS)
def test_float64_against_mpmath(isa):
    z = np.concatenate([np.linspace(-30, -1, 300), np.linspace(-1, 9, 700)])
    result = ow.bias_gelu(z, np.zeros_like(z), isa=isa)
    exact = reference(z)
    allowed = bound_at(exact, z, z.dtype) / np.abs(exact)
    assert (relative_errors_against_mpmath(z, result) <= allowed).all()


@every_kernel
def test_the_whole_range(isa, dtype):
    if np.dtype(dtype).itemsize == 2:
        x = np.arange(1 << 16, dtype="uint16").view(dtype)
    else:
        sizes = np.geomspace(1e-38, 3e38, 2000)
        special = [np.nan, np.inf, -np.inf, 0]
        x = np.concatenate([np.linspace(-40, 12, 30001), sizes, -sizes, special]).astype(dtype)
    bias = np.zeros_like(x)
    assert_meets_contract("BiasGelu", ow.bias_gelu(x, bias, isa=isa), x, bias)


@every_kernel
def test_every_width_gives_the_bits_of_a_full_vector(isa, dtype):
    x, bias = normal(dtype, (5, 256), (256,))
    full = ow.bias_gelu(x, bias, isa=isa)
    assert_meets_contract("BiasGelu", full, x, bias)
    for width in range(1, 131):
        part = ow.bias_gelu(x[:, :width], bias[:width], isa=isa)
        np.testing.assert_array_equal(bits(part), bits(full)[:, :width])


@every_kernel
def test_threads_never_change_the_bits(isa, dtype):
    threshold = default_of(f"bias_gelu.{SHORT_NAMES[dtype]}.parallel_threshold")
    for shape in [(threshold // 77, 77), (threshold // 77 + 1, 77), (threshold + 3,)]:
        x, bias = normal(dtype, shape, shape[-1:])
        alone = ow.bias_gelu(x, bias, isa=isa, threads=1)
        np.testing.assert_array_equal(bits(ow.bias_gelu(x, bias, isa=isa, threads=3)), bits(alone))


@every_kernel
def test_a_tensor_beyond_the_cache_has_the_bits_of_its_rows(isa, dtype):
    x, bias = normal(dtype, (7, 96), (96,))
    times = ((5 << 20) // x.nbytes, 1)
    large, small = (ow.bias_gelu(rows, bias, isa=isa) for rows in (np.tile(x, times), x))
    assert np.array_equal(bits(large), np.tile(bits(small), times))


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (4,), (2, 1, 3, 4)])
def test_shape_is_kept(shape):
    assert ow.bias_gelu(np.ones(shape), np.ones(shape[-1])).shape == shape


@pytest.mark.parametrize(
    ("x", "bias"), [((2, 4), (1,)), ((2, 4), ()), ((2, 4), (1, 4)), ((), (1,))]
)
def test_the_bias_never_broadcasts(x, bias):
    with pytest.raises(ValueError, match="bias_gelu: "):
        ow.bias_gelu(np.ones(x), np.ones(bias))
