from dataclasses import dataclass, field

from opwright.output.tables import Table


@dataclass
class Row:
    name: str
    share: float
    secret: int = field(default=0, repr=False)


def test_text_is_aligned_and_rows_stay_typed():
    table = Table(Row, [Row("a", 0.123456), Row("longer", 2.0)], ["A note."])
    assert str(table) == "name    share\na       0.1235\nlonger  2\nA note."
    assert list(table.where(name="a")) == [Row("a", 0.123456)] == list(table[:1])


def test_users_text_stays_text():
    table = Table(Row, [Row("<script>$x$\x1b[2J\n", 1.0)], ["<b>"])
    html = table._repr_html_()
    assert "&lt;script&gt;<span>$</span>x" in html
    assert "<script>" not in html
    assert "<b>" not in html
    assert "\\x1b[2J\\n" in str(table)
