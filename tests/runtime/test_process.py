"""What a Session does to its process, and what survives a fork or a copy."""

import copy
import gc
import os
import pickle
import platform
import signal
import threading
import time

import numpy as np
import onnxruntime as ort
import pytest
from support.models import parse
from support.processes import python

import opwright as ow

HOSTED = "g (float[2, 2] x) => (float[2, 2] y) { d = com.microsoft.CDist(x, x) y = Neg(d) }"
FEEDS = {"x": np.float32([[0, 0], [0, 1]])}
PREAMBLE = """
import os, sys
import opwright as ow
from runtime.test_process import FEEDS, HOSTED, parse, tenfold
"""


def tenfold(x):
    return 10 * x


def test_a_global_session_ends_in_silence():
    assert python(f"{PREAMBLE}session = ow.Session(parse(HOSTED))\ndef main(): pass") == ""


def test_loading_leaves_the_collector_alone():
    seen = []
    ow.Session(parse(HOSTED), configure=lambda options: seen.append(gc.isenabled()))
    assert seen == [True]


def test_a_child_forked_while_another_thread_loads_can_load_too():
    script = f"""{PREAMBLE}
import gc, threading
loading, forked = threading.Event(), threading.Event()
def pause(options):
    loading.set()
    forked.wait()
thread = threading.Thread(target=ow.Session, args=[parse(HOSTED)], kwargs={{"configure": pause}})
thread.start()
loading.wait()
if os.fork() == 0:
    print(gc.isenabled(), ow.Session(parse(HOSTED)).run(None, FEEDS)[0][0, 1], flush=True)
    os._exit(0)
forked.set()
os.wait()
"""
    assert python(script).split() == ["True", "-1.0"]


def test_a_backend_whose_block_has_ended_stays_in_forks_and_copies():
    script = f"""{PREAMBLE}
with ow.register_backend("mine", "Neg", ["float32"], tenfold):
    session = ow.Session(parse(HOSTED))
if os.fork() == 0:
    print(session.run(None, FEEDS)[0][0, 1], flush=True)
    os._exit(0)
os.wait()
"""
    assert python(script).split() == ["10.0"]
    with ow.register_backend("mine", "Neg", ["float32"], tenfold):
        session = ow.Session(parse(HOSTED))
    for duplicate in (copy.copy(session), copy.deepcopy(session)):
        assert duplicate.run(None, FEEDS)[0][0, 1] == 10
    assert ow.Session(parse(HOSTED)).run(None, FEEDS)[0][0, 1] == -1


def test_a_pickle_never_loses_a_backend_silently():
    with ow.register_backend("mine", "Neg", ["float32"], tenfold):
        session = ow.Session(parse(HOSTED))
        pickled = pickle.dumps(session)
        assert pickle.loads(pickled).run(None, FEEDS)[0][0, 1] == 10
    with pytest.raises(pickle.PicklingError, match=r"Neg.*'mine'.*no longer registered"):
        pickle.dumps(session)
    with pytest.raises(pickle.UnpicklingError, match=r"Neg.*'mine'; register that first"):
        pickle.loads(pickled)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs on_exit")
@pytest.mark.parametrize(
    ("at_import", "later", "status"), [("0", "1", 3), ("1", "0", -signal.SIGABRT)]
)
def test_a_child_skips_the_exit_handlers_only_if_the_telemetry_may_run(at_import, later, status):
    """abort stands in for the handler that would hang, and the telemetry itself stays off."""
    script = f"""
import ctypes, os, sys
import onnxruntime
os.environ["ORT_DISABLE_TELEMETRY"] = "{at_import}"
import opwright.runtime.session
os.environ["ORT_DISABLE_TELEMETRY"] = "{later}"
libc = ctypes.CDLL(None)
libc.on_exit(libc.abort, None)
if os.fork() == 0:
    print("flushed")
    sys.exit(3)
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
os._exit(0)
"""
    assert python(script).split() == ["flushed", str(status)]


@pytest.mark.parametrize(("first", "may_run"), [("import onnxruntime", True), ("", False)])
def test_the_variable_counts_only_if_it_came_before_onnxruntime(first, may_run):
    """CI=true keeps the telemetry itself off."""
    script = f"""
import os
import opwright as ow
{first}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ow.Session
del os.environ["ORT_DISABLE_TELEMETRY"]
print(ow.telemetry.MAY_RUN)
"""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "0", "CI": "true"}
    assert python(script, env=environment).split() == [str(may_run)]


def long_run(**attributes):
    g = ow.GraphBuilder()
    x = g.input("x", "float32", ["m", "n"])
    g.output(g.CDist(x, x, **attributes), "y")
    return g.model()


@pytest.mark.parametrize("staged", [False, True])
def test_terminate_is_honoured_before_a_run(staged):
    options = ort.RunOptions()
    options.terminate = True
    with ow.register_backend("mine", "Neg", ["float32"], tenfold):
        session = ow.Session(parse(HOSTED) if staged else long_run())
    with pytest.raises(ValueError, match="terminate flag"):
        session.run(None, FEEDS, options)
    assert session.run(None, FEEDS, ort.RunOptions())[0].shape == (2, 2)


@pytest.mark.parametrize("how", ["terminate", "signal"])
def test_a_run_whose_powers_all_overflow_stops_promptly(how):
    """In CPU time, which a busy machine does not stretch. The whole run would take minutes."""
    session, options = ow.Session(long_run(metric="minkowski", p=32), threads=1), ort.RunOptions()
    x = 1e6 * np.random.default_rng(0).standard_normal((6000, 1000), "float32")
    asked = []

    def stop():
        asked.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT) if how == "signal" else setattr(
            options, "terminate", True
        )

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, stop).start()
    try:
        with pytest.raises(KeyboardInterrupt if how == "signal" else ValueError):
            session.run(None, {"x": x}, options)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert time.process_time() - asked[0] < 0.5
