"""Draws a model's graph with matplotlib alone."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import onnx_ir as ir
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch, PathPatch
from matplotlib.path import Path

from opwright.graph import shapes
from opwright.graph.load import fix_names, load
from opwright.graph.source import ModelLike
from opwright.lab.folding import Repeats, fold_repeats, without_shape_arithmetic
from opwright.lab.layout import Layout, lay_out
from opwright.measure.stock import OURS
from opwright.measure.timing import at_least
from opwright.output.style import COLOURS, NEUTRAL, WARNING, literal, new_figure
from opwright.registry.values import all_nodes, dtype_name, shape_text, subgraphs
from opwright.rewrite.constants import constant_tensor, scalar

# In inches.
_ROW, _BOX, _MARGIN, _PANEL_GAP, _HEADING, _FOOTER = 0.54, 0.35, 0.15, 0.5, 0.35, 0.4
_TITLE_LETTER, _DETAIL_LETTER, _NARROWEST = 0.088, 0.06, 6.5
_LONG, _LONGEST_BLOCK_DRAWN = 40, 200
_ONNX_DOMAINS = ("", "ai.onnx.ml")
_STYLES = {  # fill, outline and text
    "input or output": ("white", NEUTRAL, "black"),
    "standard operator": ("#EEEEEE", "#AAAAAA", "black"),
    "custom operator": (COLOURS[OURS], COLOURS[OURS], "white"),
    "backward node": ("#D9F0D3", "#5AAE61", "black"),
    "repeated block": ("#FFF7D6", "#C9A227", "black"),
    "highlighted": ("#FBE3D0", WARNING, "black"),
}


@dataclass(frozen=True)
class _Box:
    title: str
    detail: str
    kind: str

    @property
    def width(self) -> float:
        return 0.2 + max(_TITLE_LETTER * len(self.title), _DETAIL_LETTER * len(self.detail))


@dataclass(frozen=True)
class _Panel:
    heading: str
    boxes: Sequence[_Box]
    layout: Layout

    @property
    def width(self) -> float:
        return max(self.layout.width, _TITLE_LETTER * len(self.heading))


def draw(
    models: ModelLike | Mapping[str, ModelLike],
    highlight: Iterable[str] = (),
    most_nodes: int = 60,
    fold: bool = True,
) -> Figure:
    """A model's graph, or several side by side by title.

    Each node shows its constants and the shape of its result. ``highlight`` takes nodes' names.
    In a graph of more than 40 nodes, ``fold`` draws a repeated block once, and leaves out the
    arithmetic on shapes. Of what is left, the first ``most_nodes`` are drawn,
    after the first block.
    """
    at_least("most_nodes", most_nodes, 1)
    named = models if isinstance(models, Mapping) else {"": models}
    if not named:
        raise ValueError("there are no models to draw")
    marked = {highlight} if isinstance(highlight, str) else set(highlight)
    panels = [_panel(title, model, marked, most_nodes, fold) for title, model in named.items()]
    needed = sum(panel.width for panel in panels) + _PANEL_GAP * (len(panels) - 1)
    width = max(needed + 2 * _MARGIN, _NARROWEST)
    height = _HEADING + _ROW * max(panel.layout.rows for panel in panels) + _FOOTER

    figure = new_figure(width, height)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    left = (width - needed) / 2
    for panel in panels:
        _draw_panel(axes, panel, left)
        left += panel.width + _PANEL_GAP
    kinds = {box.kind for panel in panels for box in panel.boxes}
    key = [Patch(fc=s[0], ec=s[1], label=kind) for kind, s in _STYLES.items() if kind in kinds]
    corner = (0.5, _FOOTER / height)
    axes.legend(
        handles=key, loc="upper center", bbox_to_anchor=corner, ncols=5, fontsize=8, frameon=False
    )
    return figure


def _panel(
    title: str, source: ModelLike, marked: Collection[str], most_nodes: int, fold: bool
) -> _Panel:
    model = load(source)
    fix_names(model)
    shapes.infer(model)
    graph = model.graph
    nodes = [node for node in graph if node.op_identifier() != ("", "Constant", "")]
    count = f"{len(nodes)} node{'s' * (len(nodes) != 1)}"
    items: Sequence[ir.Node | Repeats] = nodes
    if fold and len(nodes) > _LONG:
        items = fold_repeats(without_shape_arithmetic(graph, nodes))
        if any(node.name in marked and node not in items for node in nodes):
            items = nodes  # what is highlighted must show
        elif blocks := [i for i, item in enumerate(items) if isinstance(item, Repeats)]:
            most_nodes += blocks[0] * (blocks[0] <= _LONGEST_BLOCK_DRAWN)
    if len(items) > most_nodes:
        count, items = f"the first {most_nodes} of {count}", items[:most_nodes]
    elif len(items) < len(nodes):
        count += ", folded"

    boxes: list[_Box] = []
    edges: dict[tuple[int, int], None] = {}
    made_by: dict[ir.Value | None, int] = {}

    def add(box: _Box, reads: Iterable[ir.Value | None], makes: Iterable[ir.Value]) -> None:
        edges.update({(made_by[value], len(boxes)): None for value in reads if value in made_by})
        made_by.update(dict.fromkeys(makes, len(boxes)))
        boxes.append(box)

    for value in graph.inputs:
        if value.uses() or not value.is_initializer():
            add(_value_box(value), (), [value])
    for node in items:
        if isinstance(node, Repeats):
            more = f"{node.copies} more of that block"
            box = _Box(more, f"{len(node.nodes) // node.copies} nodes each", "repeated block")
            add(
                box,
                (v for n in node.nodes for v in n.inputs),
                [v for n in node.nodes for v in n.outputs],
            )
            continue
        inner = (v for part in subgraphs(node) for n in all_nodes(part) for v in n.inputs)
        add(_node_box(node, marked), (*node.inputs, *inner), node.outputs)
    for value in graph.outputs:
        if value in made_by or constant_tensor(value) is not None:
            add(_value_box(value), [value], ())
    if not boxes:
        raise ValueError("the model has nothing to draw")
    heading = literal(f"{title}: {count}" if title else count, 60)
    return _Panel(heading, boxes, lay_out([box.width for box in boxes], list(edges)))


def _value_box(value: ir.Value) -> _Box:
    detail = f"{dtype_name(value)} {shape_text(value)}" if dtype_name(value) else "not a tensor"
    return _Box(literal(value.name, 24), literal(detail, 40), "input or output")


def _node_box(node: ir.Node, marked: Collection[str]) -> _Box:
    words = (a.value for a in node.attributes.values() if a.type == ir.AttributeType.STRING)
    facts = list(dict.fromkeys(filter(None, words)))
    facts += [_constant_text(v) for v in node.inputs if v and constant_tensor(v) is not None]
    for part in subgraphs(node):
        facts.append(" ".join(inner.op_type for inner in part if inner.op_type != "Identity"))
    detail = ", ".join(map(str, facts))
    if node.outputs and node.outputs[0].shape is not None:
        detail = f"{detail} → {shape_text(node.outputs[0])}".strip()
    if node.name in marked:
        kind = "highlighted"
    elif node.domain not in _ONNX_DOMAINS:
        kind = "custom operator"
    else:
        kind = "backward node" if (node.name or "").startswith("grad/") else "standard operator"
    return _Box(literal(node.op_type, 28), literal(detail, 52), kind)


def _constant_text(value: ir.Value) -> str:
    if dtype_name(value) != "string" and (number := scalar(value)) is not None:
        return f"{number:.4g}"
    return f"const{shape_text(value)}"


def _draw_panel(axes: Axes, panel: _Panel, left: float) -> None:
    axes.text(left + panel.width / 2, _HEADING / 2, panel.heading, ha="center", va="center")
    left += (panel.width - panel.layout.width) / 2

    def middle(row: int) -> float:
        return _HEADING + (row + 0.5) * _ROW

    widths = dict(zip(panel.layout.centres, (box.width for box in panel.boxes), strict=True))
    for path in panel.layout.paths:
        stops = [(left + x, middle(row)) for x, row in path]
        # An edge leaves and meets a box on the side that it comes from.
        for end, neighbour in ((0, 1), (-1, -2)):
            reach = 0.35 * widths[path[end]]
            lean = min(reach, max(-reach, (path[neighbour][0] - path[end][0]) / 3))
            stops[end] = (stops[end][0] + lean, stops[end][1])
        _draw_edge(axes, stops)
    for box, (x, row) in zip(panel.boxes, panel.layout.centres, strict=True):
        fill, outline, ink = _STYLES[box.kind]
        x, y = left + x, middle(row)
        rounding = 0.15 if box.kind == "input or output" else 0.04
        corner, style = (x - box.width / 2, y - _BOX / 2), f"round,pad=0,rounding_size={rounding}"
        axes.add_patch(FancyBboxPatch(corner, box.width, _BOX, style, fc=fill, ec=outline))
        rise = 0.065 if box.detail else 0
        axes.text(x, y - rise, box.title, size=9, weight="bold", ha="center", va="center", c=ink)
        axes.text(x, y + 0.085, box.detail, size=7.5, ha="center", va="center", c=ink)


def _draw_edge(axes: Axes, stops: Sequence[tuple[float, float]]) -> None:
    points = [stops[0]]
    codes = [Path.MOVETO]
    for (x, y), (next_x, next_y) in pairwise(stops):
        start, end, between = y + _BOX / 2, next_y - _BOX / 2, (y + next_y) / 2
        points += [(x, start), (x, between), (next_x, between), (next_x, end)]
        codes += [Path.LINETO, *[Path.CURVE4] * 3]
    axes.add_patch(PathPatch(Path(points, codes), fill=False, ec=NEUTRAL, linewidth=0.9))
    axes.plot(points[-1][0], points[-1][1] - 0.025, marker="v", markersize=3.5, color=NEUTRAL)
