import json
from dataclasses import replace
from pathlib import Path

import pytest
from matplotlib.colors import to_hex

from opwright import bench
from opwright.output.style import COLOURS, render

# Written in format 1. Every later release must open it, so it is never made anew.
SAVED = Path(__file__).parent.parent / "data" / "benchmark-format-1.json"


@pytest.fixture
def report():
    return bench.load_report(SAVED)


def with_speedups(report, *speedups, **fields):
    fields = {"tail_speedup": 1.0, "gated": True, "route": "native", **fields}
    rows = (
        replace(report.rows[0], case=f"c{i}", speedup=s, **fields) for i, s in enumerate(speedups)
    )
    return replace(report, rows=tuple(rows))


def test_the_first_format_opens_and_survives_a_round_trip(report, tmp_path):
    stored = json.loads(SAVED.read_text())["rows"]
    assert [row.speedup for row in report.rows] == [row["speedup"] for row in stored]
    assert report.rows[0].accuracy.errors["onnxruntime"] == float("inf")
    report.save(tmp_path / "copy.json")
    assert bench.load_report(tmp_path / "copy.json") == report
    json.loads((tmp_path / "copy.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(format_version=2), "format version 2.*upgrade opwright"),
        (lambda d: d.update(format="other"), "not an opwright benchmark"),
        (lambda d: d.pop("rows"), "rows is missing"),
        (lambda d: d["rows"][0].update(speedup="fast"), r"rows\[0\].speedup cannot be 'fast'"),
        (lambda d: d["rows"][0].update(speedup=-1), "positive speed-up"),
        (lambda d: d["rows"][0]["timings"].pop("opwright"), "lacks the timings"),
        (lambda d: d["rows"][0]["timings"]["opwright"].update(median=0), "must be positive"),
    ],
)
def test_a_newer_or_damaged_file(tmp_path, damage, message):
    document = json.loads(SAVED.read_text())
    damage(document)
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        bench.load_report(tmp_path / "bad.json")


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff\xfe\xfd", SAVED.read_bytes()[:500]])
def test_a_file_that_is_no_report(tmp_path, content):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.json' is (truncated|not)"):
        bench.load_report(tmp_path / "bad.json")


def test_summary(report):
    [summary] = with_speedups(report, 16, 0.5, 1).summary()
    assert summary.geometric_mean == pytest.approx(2)
    assert (summary.median, summary.worst, summary.worst_case) == (1, 0.5, "c1")
    assert summary.large_cases_mean is None


@pytest.mark.parametrize(
    ("speedups", "fields", "failure"),
    [
        ((0.9, 1.0, 3), {}, None),
        ((0.89, 2, 3), {}, "c0 float32: the median speed-up is 0.890"),
        ((2,), {"tail_speedup": 0.89}, "the p90 speed-up is 0.890"),
        ((0.95, 0.99, 9), {}, "float32: the median speed-up is 0.990, under 1.0"),
        ((0.95,), {"route": "promoted"}, None),
        ((0.85,), {"route": "promoted"}, "under 0.9"),
        ((0.5,), {"gated": False}, None),
        ((5,), {"gated": False, "faults": ("wrong",)}, "wrong"),
    ],
)
def test_the_gate(report, speedups, fields, failure):
    found = with_speedups(report, *speedups, **fields).failures()
    assert len(found) == (failure is not None)
    assert all(failure in line for line in found)


def test_against_a_baseline(report):
    row = report.rows[0]
    slower = bench.Timing.of(3 * sample for sample in row.timings["opwright"].samples)
    baseline = replace(
        report,
        rows=(replace(row, timings={**row.timings, "opwright": slower}),),
        environment=replace(report.environment, threads=4),
    )
    changes = report.against(baseline)
    assert [(c.gain, c.peer_gain) for c in changes] == [pytest.approx((3, 1))]
    assert "4 threads" in changes.notes[1]
    assert "none of these cases" in repr(report.against(replace(report, rows=())))


def test_bars_have_the_colour_of_the_faster_runtime(report):
    [axes] = with_speedups(report, 2, 0.5).plot().axes
    bars = [(bar.get_x() + bar.get_width(), to_hex(bar.get_facecolor())) for bar in axes.patches]
    assert bars == [(2, COLOURS["opwright"].lower()), (0.5, COLOURS["onnxruntime"].lower())]


def test_names_stay_text(report):
    name = "<b>$\\nosuch{$"
    rows = tuple(replace(row, suite=name, case=name) for row in report.rows)
    for result in (replace(report, rows=rows), rows[0]):
        assert "<b>" not in result._repr_html_()
        assert b"nosuch" in render(result.plot(), "svg")
