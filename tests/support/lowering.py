"""Holds a lowered snippet to unoptimised ONNX Runtime, and says what runs it."""

from collections import Counter

import pytest

import opwright as ow
from support.contracts import BEST
from support.fusion import assert_close
from support.models import stock_session

needs_vectors = pytest.mark.skipif(BEST == "scalar", reason="this CPU has no vector kernels")


def families(session):
    """Counts our kernels by family, and ONNX Runtime's nodes by operator."""
    return Counter((row.kernel or row.op_type).split(".")[0] for row in session.explain())


def checked_session(snippet, place="graph"):
    """A Session, once it, the saved model and that model's expansion have proved right."""
    model = snippet.model(place)
    expected = stock_session(model, optimise=False).run(None, snippet.feeds)
    session, saved = ow.Session(model), ow.optimize(model)
    runners = [session, stock_session(saved, library=True), ow.Session(saved)]
    if any(node.domain == "ai.opwright" for node in saved.graph.node):
        runners.append(stock_session(ow.expand(saved), optimise=False))
    for runner in runners:
        assert_close(runner.run(None, snippet.feeds), expected)
    return session


def runs_on(snippet, place="graph"):
    counts = families(checked_session(snippet, place))
    copies = 2 if place == "subgraph" else 1  # both branches hold the snippet
    return {name: max(1, count // copies) for name, count in counts.items()}


def assert_left(snippet, reason):
    rows = checked_session(snippet).explain()
    assert any(reason in row.reason for row in rows if not row.kernel), rows
