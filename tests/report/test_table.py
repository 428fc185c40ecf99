from s1hpc.cli.table import Column, render, table_lines


def test_a_table_aligns_wide_characters_drops_empty_columns_and_keeps_text_as_text():
    rows = [["漢字", "", "[red]a[/red]"], ["\x1b[2J", "", "b"]]
    assert table_lines(["name", "empty", "note"], rows) == [
        "name     note",
        "漢字     [red]a[/red]",
        r"\x1b[2J  b",
    ]


def test_numbers_align_right():
    assert render([Column(["a", "bb"]), Column(["n", "100"], align_right=True)], gap=1) == ["a    n", "bb 100"]
