"""Threads, forks, interrupts and long lives."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support.contracts import normal
from support.models import parse
from support.processes import python

import opwright as ow
from opwright import _core

A, B, W = normal("float32", (96, 64), (512, 64), (512, 96))
BODIES = {
    "direct": "d = com.microsoft.CDist(a, b) y = MatMul(d, w)",
    "hosted": "d = com.microsoft.CDist(a, b) n = Neg(d) y = MatMul(n, w)",
}
MIB = 1 << 20


def model(plan):
    return parse(f"g (float[m, 64] a) => (float[m, 96] y) {{ {BODIES[plan]} }}", b=B, w=W)


def resident():
    gc.collect()
    _core.trim_heap()
    return psutil.Process().memory_info().rss


@pytest.mark.parametrize("plan", BODIES)
def test_eight_threads_get_the_bits_that_one_gets(plan):
    session = ow.Session(model(plan), threads=2)

    def work(shift):
        a = A + shift
        results = [
            *session.run(None, {"a": a}),
            ow.cdist(a, B),
            *ow.knn(a, B, 3),
            ow.bias_gelu(B, a[0]),
            ow.matmul(W, a),
        ]
        return [result.tobytes() for result in results]

    shifts = list(range(8)) * 10
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, shifts)) == [work(shift) for shift in shifts]


def test_a_child_forked_after_threaded_work_computes_and_exits():
    script = """
import os, sys
import opwright as ow
from runtime.test_concurrency import A, B, BODIES, model
sessions = [ow.Session(model(plan), threads=2) for plan in BODIES]
unused = ow.Session(model("hosted"), threads=2)
def work():
    arrays = [ow.cdist(B, B, threads=2), *(s.run(None, {"a": A})[0] for s in sessions)]
    return [array.tobytes() for array in arrays]
expected = work()
if os.fork() == 0:
    del unused
    sys.exit(0 if work() == expected else 1)
print(os.wait()[1], work() == expected)
"""
    assert python(script).split() == ["0", "True"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_thread_count_follows_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert ow.cpu_info().threads == ow.Session(model("direct")).threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_idle_workers_sleep():
    script = """
import time
import opwright as ow
from runtime.test_concurrency import A, B, model
session = ow.Session(model("hosted"), threads=4)
time.sleep(0.5)
session.run(None, {"a": A}), ow.cdist(B, B, threads=4)
time.sleep(0.1)
before = time.process_time()
time.sleep(0.5)
print(time.process_time() - before)
"""
    assert float(python(script)) < 0.1


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("function", ["cdist", "knn", "matmul"])
def test_an_interrupt_stops_a_long_call_and_leaves_all_usable(function, threads):
    """Each call would take minutes on the scalar kernels, and the timer needs the GIL."""
    a = np.zeros((8000, 8000), "float32")
    arguments = (a, a, 3) if function == "knn" else (a, a)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    started = time.process_time()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            getattr(ow, function)(*arguments, threads=threads, isa="scalar")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert time.process_time() - started < 10
    np.testing.assert_array_equal(ow.cdist(B, B, threads=2), ow.cdist(B, B, threads=1))


@pytest.mark.parametrize("plan", BODIES)
def test_memory_is_flat_over_many_runs_and_sessions(plan):
    source, feeds = model(plan).SerializeToString(), {"a": A[:1]}

    def live(sessions, runs):
        for _ in range(sessions):
            session = ow.Session(source, threads=1)
        for _ in range(runs):
            session.run(None, feeds)

    live(20, 1000)
    before = resident()
    live(1000, 100_000)
    assert resident() - before < 4 * MIB


def test_the_output_cache_holds_all_of_a_deep_decoders_outputs():
    x = np.zeros((37, 1024), "float32")
    results = [ow.bias_gelu(x, x[0]) for _ in range(160)]
    results.clear()
    before = _core.buffer_cache_bytes()
    results += [ow.bias_gelu(x, x[0]) for _ in range(160)]
    assert before - _core.buffer_cache_bytes() >= 160 * x.nbytes


def test_the_output_cache_is_reused_and_capped():
    x = np.zeros((1024, 4096), "float32")
    first = ow.bias_gelu(x, x[0]).ctypes.data
    assert ow.bias_gelu(x, x[0]).ctypes.data == first
    results = [ow.bias_gelu(x, x[0]) for _ in range(20)]
    assert len({result.ctypes.data for result in results}) == 20
    del results
    assert _core.BUFFER_CACHE_BYTES // 2 < _core.buffer_cache_bytes() <= _core.BUFFER_CACHE_BYTES


@pytest.mark.skipif(ow.cpu_info().isas == ("scalar",), reason="half weights need vector kernels")
@pytest.mark.parametrize("tail", ["y = MatMul(a, w)", "p = MatMul(a, w) y = Neg(p)"])
def test_half_weights_are_held_once(tail):
    script = f"""
import numpy as np
import opwright as ow
from runtime.test_concurrency import model, parse, resident
ow.Session(model("hosted"))
weights = np.ones((4096, 8192), "float16")
proto = parse("g (float16[1, 4096] a) => (float16[1, 8192] y) {{ {tail} }}", w=weights)
before = resident()
session = ow.Session(proto)
session.run(None, {{"a": weights[:1, :4096]}})
print((resident() - before) / weights.nbytes)
"""
    assert 0.9 < float(python(script)) < 1.25
