import pytest

from gpufl.model.table import LIST, NAME, NUMBER, TEXT, Column, Table
from gpufl.reporters.text.layout import lay_out

TABLE = Table(
    "Title",
    [
        Column("Name", NAME, ["n" * 40]),
        Column("Waited in collectives", NUMBER, [1234], short="Waited"),
        Column("Extra", NUMBER, [5], optional=True),
        Column("Again", NUMBER, [6], repeated=True),
        Column("Unmeasured", NUMBER, [None]),
    ],
)


@pytest.mark.parametrize(
    ("width", "headings", "name_length", "dropped"),
    [
        (77, "Name Waited in collectives Extra Again", 40, []),
        (76, "Name Waited in collectives Extra", 40, []),
        (69, "Name Waited Extra", 40, []),
        (47, "Name Waited Extra", 32, []),
        (46, "Name Waited", 38, ["Extra"]),
        (20, "Name Waited", 12, ["Extra"]),
    ],
)
def test_a_table_gives_way_step_by_step_and_keeps_its_figures(
    width, headings, name_length, dropped
):
    (first, row), named = lay_out(TABLE, width)
    assert (" ".join(first.split()), named) == (headings, dropped)
    assert (len(row.split()[0]), row.split()[1]) == (name_length, "1,234")
    assert len(row) <= width


def test_a_list_loses_whole_items():
    states = Column("States", LIST, ["long_scoreboard 60%, barrier 20%, wait 10%"])
    lines, _ = lay_out(Table("Title", [Column("Kernel", TEXT, ["k"]), states]), 45)
    assert lines[1] == "k       long_scoreboard 60%, barrier 20%"
