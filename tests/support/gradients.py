"""Holds gradient models to central differences of the forward model."""

import numpy as np

import opwright as ow


def run_gradient(model, feeds, upstream, wrt=None):
    backward = ow.gradient(model, wrt or list(feeds))
    seed = backward.graph.input[-1].name
    return ow.Session(backward, threads=1).run(None, {**feeds, seed: upstream})


def central_differences(session, feeds, name, upstream, step=1e-5):
    slopes = np.zeros(feeds[name].shape)
    for index in np.ndindex(slopes.shape):
        ends = []
        for sign in (1, -1):
            moved = feeds[name].copy()
            moved[index] += sign * step
            ends.append(session.run(None, {**feeds, name: moved})[0])
        slopes[index] = np.sum((ends[0] - ends[1]) * upstream) / (2 * step)
    return slopes


def assert_matches_differences(model, feeds):
    forward = ow.Session(model, threads=1)
    shape = forward.run(None, feeds)[0].shape
    upstream = np.asarray(np.random.default_rng(1).standard_normal(shape))
    wrt = [name for name, array in feeds.items() if array.dtype == np.float64]
    for name, got in zip(wrt, run_gradient(model, feeds, upstream, wrt), strict=True):
        expected = central_differences(forward, feeds, name, upstream)
        np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-8, err_msg=name, strict=True)
