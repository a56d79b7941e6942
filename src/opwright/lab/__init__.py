"""Plots and live controls for Jupyter, each one line away from your own model."""

from opwright.lab.accuracy import accuracy_explorer
from opwright.lab.drawing import draw
from opwright.lab.errors import trace_explorer, tradeoff_explorer
from opwright.lab.explorer import Explorer, Progress, explore
from opwright.lab.latency import latency_explorer
from opwright.lab.minilm import fetch_minilm
from opwright.lab.plots import figure, plot_decisions, plot_latency, plot_memory, plot_tradeoff
from opwright.lab.profiles import profile, profile_explorer
from opwright.lab.registry import route_explorer, schema_explorer
from opwright.output.style import COLOURS

__all__ = [
    "COLOURS",
    "Explorer",
    "Progress",
    "accuracy_explorer",
    "draw",
    "explore",
    "fetch_minilm",
    "figure",
    "latency_explorer",
    "plot_decisions",
    "plot_latency",
    "plot_memory",
    "plot_tradeoff",
    "profile",
    "profile_explorer",
    "route_explorer",
    "schema_explorer",
    "trace_explorer",
    "tradeoff_explorer",
]
