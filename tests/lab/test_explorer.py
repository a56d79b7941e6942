"""The widget itself, driven by setting its controls' values."""

import io

import ipywidgets as widgets
import pytest
from PIL import Image

import opwright as ow
from opwright import lab


def html_of(widget):
    own = widget.value if isinstance(widget, widgets.HTML) else ""
    return own + "".join(map(html_of, getattr(widget, "children", ())))


def pictures_of(explorer):
    return [bytes(w.value) for w in explorer.children[-1].children if isinstance(w, widgets.Image)]


def line(slope):
    figure, axes = lab.figure()
    axes.plot([0, 1], [0, 1 / slope])
    return figure


def test_each_change_runs_the_view_once():
    seen = []
    explorer = lab.explore(lambda **v: seen.append(v), menu=[3, 4], tick=False, text="a", n=(0, 4))
    for name, value in {"menu": 4, "tick": True, "text": "b", "n": 3}.items():
        explorer.controls[name].value = value
    assert len(seen) == 5
    assert seen[0] == {"menu": 3, "tick": False, "text": "a", "n": 2}
    assert seen[-1] == {"menu": 4, "tick": True, "text": "b", "n": 3}


def test_an_error_replaces_the_picture_with_a_sentence_until_it_is_mended():
    explorer = lab.explore(line, slope=[1, 0, 2])
    [first] = pictures_of(explorer)
    explorer.controls["slope"].value = 0
    assert explorer.error == "That did not work: ZeroDivisionError: division by zero."
    assert explorer.error in html_of(explorer) and not pictures_of(explorer)
    assert explorer.error in explorer._repr_mimebundle_()["text/plain"]
    explorer.controls["slope"].value = 2
    [second] = pictures_of(explorer)
    assert second != first and explorer.error is None and "alert" not in html_of(explorer)


def test_progress_shows_while_the_view_runs():
    during = []

    def view(go):
        if go:
            during.append(html_of(explorer))
            yield lab.Progress(0.5, "half way")
            during.append(html_of(explorer))
        yield "done"

    explorer = lab.explore(view, go=False)
    explorer.controls["go"].value = True
    assert "<progress>" in during[0]
    assert '<progress value="0.500"></progress> half way' in during[1]
    assert explorer.results == ["done"] and "progress" not in html_of(explorer)


def test_it_works_again_after_an_interrupt():
    def view(n):
        if n == 1:
            raise KeyboardInterrupt
        return n

    explorer = lab.explore(view, n=[0, 1, 2])
    with pytest.raises(KeyboardInterrupt):
        explorer.controls["n"].value = 1
    assert "Interrupted" in html_of(explorer)
    explorer.controls["n"].value = 2
    assert explorer.results == [2]


@pytest.mark.parametrize("raises", [False, True])
def test_users_text_stays_text(raises):
    def view(text):
        if raises:
            raise ValueError(text)
        return text

    explorer = lab.explore(view, "<i>title", text=["<img src=x> $\\nope$"])
    assert "&lt;img src=x&gt;" in html_of(explorer)
    assert "<img" not in html_of(explorer) and "<i>title" not in html_of(explorer)
    assert "<img" not in explorer._repr_mimebundle_().get("text/html", "")


def test_the_static_picture_is_the_figure_above_a_caption():
    explorer = lab.explore(line, slope=[1])
    live = Image.open(io.BytesIO(pictures_of(explorer)[0]))
    static = Image.open(io.BytesIO(explorer._repr_mimebundle_()["image/png"]))
    assert static.height > live.height
    assert static.crop((0, 0, *live.size)).tobytes() == live.tobytes()


def test_without_a_figure_the_tables_show_statically():
    bundle = lab.explore(lambda isa: ow.kernels(isa), isa=["scalar"])._repr_mimebundle_()
    assert "cdist.f32.scalar" in bundle["text/html"] and "isa: scalar" in bundle["text/html"]


def test_old_results_are_let_go():
    explorer = lab.explore(lambda n: (line(n), "text"), n=[1, 2])
    alive = len(widgets.widget._instances)
    explorer.controls["n"].value = 2
    assert len(widgets.widget._instances) == alive


def test_a_control_that_is_none_is_refused():
    with pytest.raises(TypeError, match="control 'slope' must be a widget"):
        lab.explore(line, slope=object())
