"""This machine's measured limits, which a kernel's speed is stated as a share of."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from opwright import _core
from opwright.measure.timing import measure

_ROUNDS, _PAGE = 200_000, 4096


@dataclass(frozen=True)
class Limit:
    kind: str
    """``FMA peak`` or ``copy bandwidth``: whichever would take longer over the work."""
    rate: float
    """Floating-point operations, or bytes read and written, per second."""
    share: float


def fma_peak(
    isa: str, dtype: str = "float32", wait: float = 0, with_weights: bool = False, without: str = ""
) -> float:
    """One thread's floating-point operations per second, with the instructions for that type.

    ``with_weights`` is for our matrix products, which AMX and spare adders speed up in float32.
    ``without`` lists features to leave unused, as in ``"amx,avx512_vnni"``.
    """
    loop = partial(_core.multiply_add, isa, dtype, _ROUNDS, with_weights, without)
    return loop() / min(measure({"loop": loop}, 9, wait=wait).timings["loop"].samples)


def copy_bandwidth(bytes_moved: int, wait: float = 0) -> float:
    """One thread's bytes read and written per second, in a copy that moves this many."""
    size = max(1, bytes_moved // 2)
    # Some CPUs copy many times slower between addresses that are almost whole pages apart.
    apart = size + -size % _PAGE + _PAGE // 2
    buffer = np.ones(apart + size, "uint8")
    copy = partial(np.copyto, buffer[apart:], buffer[:size])
    return 2 * size / min(measure({"copy": copy}, 5, wait=wait).timings["copy"].samples)


def limit_of(
    seconds: float,
    multiply_adds: int,
    bytes_moved: int,
    dtype: str,
    isa: str,
    cores: int,
    wait: float = 0,
    with_weights: bool = False,
) -> Limit | None:
    limits = []
    if multiply_adds:
        rate = cores * fma_peak(isa, dtype, wait, with_weights)
        limits.append(Limit("FMA peak", rate, 2 * multiply_adds / rate / seconds))
    if bytes_moved:
        rate = cores * copy_bandwidth(bytes_moved, wait)
        limits.append(Limit("copy bandwidth", rate, bytes_moved / rate / seconds))
    return max(limits, key=lambda limit: limit.share, default=None)
