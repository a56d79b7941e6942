"""The one widget: controls above whatever a function makes of their values."""

import io
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread, imsave

from opwright.measure.optional import Unavailable
from opwright.output.style import NEUTRAL, WARNING, literal, new_figure, render
from opwright.output.tables import cell_text, html_text

Controls: TypeAlias = Mapping[str, Any]

_EXPECTED = (ValueError, TypeError, Unavailable)
_ERROR_PIXELS, _PIXELS_PER_LETTER = 750, 7


@dataclass(frozen=True)
class Progress:
    """A view yields this to move the explorer's progress bar."""

    share: float
    doing: str = ""


class Explorer(widgets.VBox):  # type: ignore[misc]
    """Calls ``view`` with the controls' values whenever one changes, and shows the result.

    The view returns or yields figures, tables and sentences. ``adjust`` runs before it, and may
    change the controls that depend on others. Where widgets cannot run, the first figure shows.
    """

    def __init__(
        self,
        title: str,
        view: Callable[..., Any],
        controls: Controls,
        adjust: Callable[[Controls], None] | None = None,
    ) -> None:
        self.title, self._view, self._adjust = title, view, adjust
        self.controls = {name: _control(name, given) for name, given in controls.items()}
        self.results: list[Any] = []
        """What the view last gave."""
        self.error: str | None = None
        """Or why it gave nothing."""
        self._refreshing = False
        self._status = widgets.HTML(layout={"min_height": "28px"})
        self._body = widgets.VBox()
        panel = widgets.Box(list(self.controls.values()), layout={"flex_flow": "row wrap"})
        super().__init__(
            [widgets.HTML(f"<b>{html_text(title)}</b>"), panel, self._status, self._body]
        )
        self.refresh()
        for control in self.controls.values():
            control.observe(lambda _: self.refresh(), "value")

    @property
    def figure(self) -> Figure | None:
        return next((part for part in self.results if isinstance(part, Figure)), None)

    def refresh(self) -> None:
        """Run the view again."""
        if self._refreshing:  # `adjust` is moving a control
            return
        self._refreshing = True
        self._status.value = "<progress></progress> Working…"
        shown: list[Any] = []
        self.results, self.error = [], "Interrupted."
        try:
            results = list(self._compute())
            shown = [_as_widget(part) for part in results]
            self.results, self.error = results, None
        except Exception as error:  # in a callback it would reach only Jupyter's log
            self.error = _sentence(error)
        finally:
            self._refreshing = False
            self._show(shown)

    def _compute(self) -> Iterator[Any]:
        if self._adjust:
            self._adjust(self.controls)
        given = self._view(**{name: control.value for name, control in self.controls.items()})
        for part in given if isinstance(given, Iterator | tuple | list) else [given]:
            if isinstance(part, Progress):
                bar = f'<progress value="{part.share:.3f}"></progress>'
                self._status.value = f"{bar} {html_text(part.doing)}"
            elif part is not None:
                yield part

    def _show(self, children: Iterable[Any]) -> None:
        stale, self._body.children = self._body.children, tuple(children)
        for child in stale:
            for widget in (child.layout, getattr(child, "style", child), child):
                widget.close()
        alert = f'<span role="alert" style="color:{WARNING}">{html_text(self.error)}</span>'
        self._status.value = alert if self.error else ""

    def _repr_mimebundle_(self, **keywords: Any) -> dict[str, Any]:
        bundle: dict[str, Any] = super()._repr_mimebundle_(**keywords)
        bundle["text/plain"] = cell_text(f"Explorer: {self.title}. {self.error or ''}".strip())
        if self.figure or self.error:
            bundle["image/png"] = self._picture()
        else:
            parts = (child.value for child in self._body.children)
            bundle["text/html"] = f"{''.join(parts)}<p><i>{html_text(self._caption())}</i></p>"
        return bundle

    def _caption(self) -> str:
        settings = ", ".join(
            f"{control.description}: {cell_text(getattr(control, 'label', control.value))}"
            for control in self.controls.values()
            # Free text may be a path of this machine.
            if control.layout.display != "none" and not isinstance(control, widgets.Text)
        )
        return f"Run the notebook for live controls{f' ({settings})' if settings else ''}."

    def _picture(self) -> bytes:
        """The figure, with a caption in a strip below it."""
        figure = self.figure
        plot = [imread(io.BytesIO(render(figure, "png")))] if figure else []
        pixels = plot[0].shape[1] if plot else _ERROR_PIXELS
        width = pixels // _PIXELS_PER_LETTER
        lines = textwrap.wrap(self.error or self._caption(), width)
        strip = new_figure((pixels + 0.5) / 100, 0.1 + 0.15 * len(lines))
        text = "\n".join(literal(line, width) for line in lines)
        strip.text(0.5, 0.5, text, size=8, color=NEUTRAL, ha="center", va="center")
        picture = io.BytesIO()
        imsave(picture, np.vstack([*plot, imread(io.BytesIO(render(strip, "png")))[:, :pixels]]))
        return picture.getvalue()


def explore(view: Callable[..., Any], title: str | None = None, /, **controls: Any) -> Explorer:
    """Live controls for a function of your own, which takes their values by keyword.

    A control is a widget, or short for one: a list is a menu, a bool a checkbox, a string a text
    box, and ``(low, high)`` a slider.
    """
    name = getattr(view, "__name__", "view").replace("_", " ").capitalize()
    return Explorer(title or name, view, controls)


def choice(options: Iterable[Any], value: Any = None) -> Any:
    menu = widgets.Dropdown(options=list(options))
    if value is not None:
        menu.value = value
    return menu


def offer(menu: Any, options: Iterable[Any]) -> None:
    """Change what a menu offers, and keep the choice if it is still there."""
    chosen, offered = menu.value, tuple(options)
    if offered != tuple(menu.options):
        menu.options = offered
        menu.value = chosen if chosen in offered else next(iter(offered), None)


def set_visible(control: Any, visible: bool) -> None:
    control.layout.display = None if visible else "none"


def _control(name: str, given: Any) -> Any:
    control = widgets.interactive.widget_from_abbrev(given)
    if not isinstance(control, widgets.DOMWidget):
        raise TypeError(
            f"control {name!r} must be a widget, a list, a bool, a string or (low, high), "
            f"not {given!r}"
        )
    control.description = control.description or name.replace("_", " ")
    control.style.description_width = "initial"
    control.layout.margin = "2px 16px 2px 0"
    if control.has_trait("continuous_update"):
        control.continuous_update = False
    if control.layout.width is None:
        wide = isinstance(control, widgets.Text) or control.has_trait("readout")
        control.layout.width = "380px" if wide else "max-content"
    return control


def _as_widget(part: Any) -> Any:
    if isinstance(part, Figure):
        layout = {"max_width": "100%", "align_self": "flex-start", "object_fit": "contain"}
        return widgets.Image(value=render(part, "png"), format="png", layout=layout)
    html = part._repr_html_() if hasattr(part, "_repr_html_") else f"<p>{html_text(part)}</p>"
    # These classes give tables the look that they have in a cell's output.
    classes, style = "jp-RenderedHTMLCommon rendered_html", "line-height:1.4;width:fit-content"
    return widgets.HTML(f'<div class="{classes}" style="{style}">{html}</div>')


def _sentence(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        text = f"cannot open {str(error.filename)!r}: {error.strerror}"
    elif isinstance(error, _EXPECTED) and str(error):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    return f"That did not work: {' '.join(text.split()).rstrip('.:')}."
