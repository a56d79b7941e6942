"""Fit the polynomials behind the GELU kernels and write ext/kernels/activation/coefficients.h.

Run ``python scripts/fit_gelu.py``; it needs mpmath. With n = -|z| and the normal distribution
function cdf, every kernel evaluates GELU(z) = max(z, 0) + n * cdf(n), so that nothing cancels.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

Real = Any  # mpmath's numbers carry no annotations
Function = Callable[[Real], Real]

HEADER = Path(__file__).resolve().parents[1] / "ext/kernels/activation/coefficients.h"
FLOAT_CUTOFF = -7
DOUBLE_CUTOFF = -37.5
PIECES = 32
PIECE_WIDTH = 0.25


def minimax(
    function: Function,
    tolerance: Function,
    interval: tuple[float, float],
    powers: Sequence[int],
    denominator_degree: int = 0,
) -> list[Real]:
    """Minimise the largest error, in units of tolerance, by Lawson's reweighted least squares.

    Returns the coefficients of the powers, then those of a denominator 1 + d1 x + d2 x^2 ...
    """
    low, high = interval
    count = 12 * (len(powers) + denominator_degree)
    xs = [low + (high - low) * mp.sinpi((i + 0.5) / (2 * count)) ** 2 for i in range(count)]
    x = np.array(xs)
    y = np.array([function(point) for point in xs])
    allowed = np.array([tolerance(point) for point in xs])
    above = np.array([x**power for power in powers]).T
    below = np.array([x**power for power in range(denominator_degree + 1)]).T
    basis = np.hstack([above, -below[:, 1:] * y[:, None]])
    emphasis = denominator = np.ones(count)
    for _ in range(30):
        weighted = basis.T * (emphasis / (allowed * denominator) ** 2)
        solution = list(mp.lu_solve((weighted @ basis).tolist(), (weighted @ y).tolist()))
        denominator = below @ [1, *solution[len(powers) :]]
        emphasis = emphasis * abs(above @ solution[: len(powers)] / denominator - y) / allowed
        emphasis = emphasis / emphasis.sum() + 1e-9
    return solution


def polynomial(
    function: Function, tolerance: Function, interval: tuple[float, float], degree: int, kind: type
) -> list[float]:
    """Round one coefficient at a time to `kind`, and let the higher ones make up for it."""
    rounded: list[float] = []

    def remainder(x: Real) -> Real:
        return function(x) - sum(c * x**power for power, c in enumerate(rounded))

    for power in range(degree + 1):
        fitted = minimax(remainder, tolerance, interval, range(power, degree + 1))
        rounded.append(float(kind(fitted[0])))
    return rounded


def cdf_tolerance(n: Real, epsilon: float, tail: float) -> Real:
    """The relative error allowed in cdf(n): what the last places of GELU(-n) hide, up to `tail`."""
    if n >= -1:
        return epsilon
    return min(tail, epsilon * min(1 - 20 * (n + 1), 8) * mp.ncdf(-1) / mp.ncdf(n))


def float_exponent() -> tuple[float, list[float], list[float]]:
    """log2(2 cdf(n)) = n (slope + n above(n) / below(n)), where below is monic."""
    slope = float(np.float32(mp.sqrt(2 / mp.pi) / mp.log(2)))
    fitted = minimax(
        lambda n: (mp.log(2 * mp.ncdf(n), 2) / n - slope) / n,
        lambda n: cdf_tolerance(n, 3e-8, 2e-5) / n**2,
        (FLOAT_CUTOFF, 0),
        range(4),
        2,
    )
    above, below = fitted[:4], [1, *fitted[4:]]
    return slope, [float(c / below[-1]) for c in above], [float(c / below[-1]) for c in below]


def power_of_two(scale: float, degree: int, kind: type) -> list[float]:
    """scale * 2^f, exact at f = 0."""
    rest = polynomial(
        lambda f: scale * (2**f - 1) / f, lambda f: 2**f / abs(f), (-0.5, 0.5), degree - 1, kind
    )
    return [scale, *rest]


def short_power() -> list[float]:
    """2^f between two steps of the table, exact at f = 0."""
    reach = 0.5 / PIECES
    rest = polynomial(
        lambda f: (2**f - 1) / f, lambda f: 2**f / abs(f), (-reach, reach), 1, np.float32
    )
    return [1, *rest]


def float_piece(index: int) -> list[float]:
    centre = -index * PIECE_WIDTH
    if centre < FLOAT_CUTOFF:
        return [0.0] * 6

    def cdf(offset: Real) -> Real:
        return mp.ncdf(centre + offset)

    return polynomial(cdf, cdf, (-PIECE_WIDTH / 2, PIECE_WIDTH / 2), 5, np.float32)


def double_centre() -> list[float]:
    return polynomial(
        lambda s: (mp.ncdf(mp.sqrt(s)) - 0.5) / mp.sqrt(s), lambda _: 1, (0, 1), 9, np.float64
    )


def double_tail(degree: int = 7) -> tuple[list[float], list[float]]:
    def ratio(a: Real) -> Real:
        return mp.ncdf(-a) * mp.exp(a * a / 2)

    fitted = minimax(
        ratio,
        lambda a: ratio(a) * cdf_tolerance(-a, 1e-16, 1e-13),
        (1, -DOUBLE_CUTOFF),
        range(degree + 1),
        degree + 1,
    )
    # The kernel passes n = -a.
    numerator, denominator = fitted[: degree + 1], [1, *fitted[degree + 1 :]]
    return (
        [float(c) * (-1) ** power for power, c in enumerate(numerator)],
        [float(c) * (-1) ** power for power, c in enumerate(denominator)],
    )


def literals(values: Sequence[float], ctype: str, indent: int) -> str:
    texts = [f"{v:.8e}f," if ctype == "float" else f"{v:.16e}," for v in values]
    per_line = 5 if ctype == "float" else 3
    lines = (" ".join(texts[i : i + per_line]) for i in range(0, len(texts), per_line))
    return "\n".join(" " * indent + line for line in lines)


def array(comment: str, ctype: str, name: str, values: Sequence[float]) -> str:
    body = literals(values, ctype, 4)
    return f"// {comment}\ninline constexpr {ctype} {name}[] = {{\n{body}\n}};\n"


def header() -> str:
    by_power = zip(*(float_piece(index) for index in range(PIECES)), strict=True)
    pieces = "".join(f"    {{\n{literals(row, 'float', 8)}\n    }},\n" for row in by_power)
    slope, above, below = float_exponent()
    numerator, denominator = double_tail()
    steps = [float(np.float32(2 ** (index / PIECES))) for index in range(PIECES)]
    return "\n".join(
        [
            "// Written by scripts/fit_gelu.py. Coefficients start at the constant term.",
            "#pragma once\n\n// clang-format off\nnamespace ow::gelu_fit {\n",
            "// Below these, cdf(n) counts as zero.",
            f"inline constexpr float kFloatCutoff = {FLOAT_CUTOFF};",
            f"inline constexpr double kDoubleCutoff = {DOUBLE_CUTOFF};\n",
            "// log2(2 cdf(n)) = n (kSlope + n bend(n))",
            f"inline constexpr float kSlope = {slope:.8e}f;\n",
            array("bend(n) is this", "float", "kBendAbove", above),
            array("divided by this", "float", "kBendBelow", below),
            array(
                "2^f / 2 for |f| <= 1/2", "float", "kHalfPower", power_of_two(0.5, 5, np.float32)
            ),
            array(f"2^(i / {PIECES})", "float", "kPowerSteps", steps),
            array(f"2^f for |f| <= 1/{2 * PIECES}", "float", "kShortPower", short_power()),
            "// cdf(r - i * kPieceWidth) for |r| <= kPieceWidth / 2, indexed [power of r][i]",
            f"inline constexpr float kPieceWidth = {PIECE_WIDTH};",
            f"alignas(64) inline constexpr float kPieces[][{PIECES}] = {{\n{pieces}}};\n",
            array("(cdf(z) - 1/2) / z in z^2, for |z| <= 1", "double", "kCentre", double_centre()),
            array("2^f for |f| <= 1/2", "double", "kPower", power_of_two(1, 11, np.float64)),
            array("cdf(n) exp(n^2 / 2) for n <= -1 is this", "double", "kTailAbove", numerator),
            array("divided by this", "double", "kTailBelow", denominator),
            "}  // namespace ow::gelu_fit\n// clang-format on\n",
        ]
    )


if __name__ == "__main__":
    mp.mp.dps = 80
    HEADER.write_text(header())
