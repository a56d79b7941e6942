import gc
from functools import partial

import pytest

from opwright.bench import Timing, measure
from opwright.measure import quiet, timing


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


def test_a_sample_does_not_depend_on_who_ran_before(monkeypatch):
    now, log = [0.0], []
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])

    def slow_until_cached(name):
        now[0] += 3e-4 if log[-6:] == [name] * 6 else 6e-4
        log.append(name)

    result = measure({name: partial(slow_until_cached, name) for name in "ab"}, repeat=5)
    for name in "ab":
        assert result.timings[name].samples == pytest.approx([3e-4] * 5)


def test_a_faster_candidate_gets_no_more_calls_to_refill_the_caches(costing):
    measure({"a": costing("a", 0.001), "b": costing("b", 0.004)}, repeat=1)
    assert costing.log[-7:] == list("baaabbb")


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


@pytest.fixture
def sharing(monkeypatch):
    """Makes a call of 0.1 s, which takes twice that while a pretend neighbour is busy."""
    now = [0.0]
    for module in (timing, quiet):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    monkeypatch.setattr(quiet, "_level", quiet.Level())

    def make(busy):
        def contention():
            now[0] += 0.001
            return 1.8 if busy(now[0]) else 0.9

        def call():
            for _ in range(10):
                now[0] += 0.02 if busy(now[0]) else 0.01

        monkeypatch.setattr(quiet, "contention", contention)
        return call

    return make


def test_waiting_leaves_out_what_a_neighbour_disturbed(sharing):
    call = sharing(lambda now: now % 1 < 0.75)
    assert measure({"a": call}, repeat=21).timings["a"].median > 0.15
    result = measure({"a": call}, repeat=21, wait=60)
    assert result.timings["a"].samples == pytest.approx([0.1] * 21)
    assert result.disturbed == 0


def test_a_wait_that_runs_out_is_reported(sharing):
    result = measure({"a": sharing(lambda now: now > 1)}, repeat=7, wait=3)
    assert result.timings["a"].samples == pytest.approx([0.2] * 7)
    assert result.disturbed == 7


def test_waiting_keeps_a_sample_that_is_slow_by_itself(sharing):
    call, turns = sharing(lambda now: False), iter([1, 1, 5, 1])
    uneven = {"a": lambda: [call() for _ in range(next(turns))]}
    result = measure(uneven, repeat=3, warmup=0, wait=5)
    assert result.timings["a"].samples == pytest.approx([0.1, 0.5, 0.1])


def test_one_low_reading_does_not_set_the_level(monkeypatch):
    readings = iter([0.9] * 20 + [0.2] + [0.9] * 20 + [1.3])
    monkeypatch.setattr(quiet, "contention", lambda: next(readings))
    level = quiet.Level()
    assert [level.is_shared() for _ in range(42)] == [False] * 41 + [True]


@pytest.mark.parametrize("wait", [-1, float("inf"), float("nan")])
def test_a_wait_must_be_an_amount_of_time(wait):
    with pytest.raises(ValueError, match="wait must be finite and not negative"):
        measure({"a": print}, wait=wait)
