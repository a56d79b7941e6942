import gc

import pytest

from opwright.bench import Timing, measure
from opwright.measure import timing


@pytest.fixture
def costing(monkeypatch):
    """Makes calls that advance a pretend clock, so nothing here depends on real time."""
    now, log = [0.0], []
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])

    def make(name, *seconds):
        def call():
            now[0] += seconds[min(log.count(name), len(seconds) - 1)]
            log.append(name)

        return call

    make.log = log
    return make


def test_statistics():
    result = Timing.of(range(1, 12))
    assert (result.median, result.p90, result.iqr) == (6, 10, 5)


def test_candidates_take_turns_in_the_recorded_order(costing):
    result = measure({"a": costing("a", 0.1), "b": costing("b", 0.3)}, repeat=3)
    assert result.order == (("a", "b"), ("b", "a"), ("a", "b"))
    assert costing.log[-6:] == list("abbaab")
    assert result.timings["b"].samples == pytest.approx([0.3] * 3)


def test_short_calls_are_batched(costing):
    result = measure({"a": costing("a", 1e-5)}, repeat=2).timings["a"]
    assert result.calls_per_sample == 64
    assert result.median == pytest.approx(1e-5)


def test_warm_up_is_not_timed(costing):
    result = measure({"a": costing("a", 9, 9, 9, 0.1)}, repeat=4, warmup=3)
    assert max(result.timings["a"].samples) == pytest.approx(0.1)


@pytest.mark.parametrize(("seconds", "samples"), [(0.001, 41), (0.0625, 16), (5, 5)])
def test_slow_work_gets_fewer_samples(costing, seconds, samples):
    assert len(measure({"a": costing("a", seconds)}).order) == samples


def test_the_collector_is_back_on_after_an_interruption():
    def interrupted(rounds):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        measure({"a": list}, track=interrupted)
    assert gc.isenabled()


@pytest.mark.parametrize("counts", [{"repeat": 0}, {"warmup": -1}, {"repeat": 1.5}])
def test_bad_counts(counts):
    with pytest.raises((ValueError, TypeError), match=next(iter(counts))):
        measure({"a": list}, **counts)
