import subprocess
import sys
from datetime import date, datetime

import pytest

from .helpers import build_workbook, get_pairs

HEADER = ["Question", "Answer"]


def test_numbers_and_dates_become_plain_text(read):
    rows = [
        ["id", *HEADER, "Day", "At"],
        [12.0, "Price?", 1.5, date(2024, 2, 1), datetime(2024, 2, 1, 9)],
    ]
    (row,) = read("faq.xlsx", build_workbook(FAQ=rows))
    assert (row.id, row.answer) == ("12", "1.5")
    assert row.extra == {"Day": "2024-02-01", "At": "2024-02-01T09:00:00"}


def test_line_ends_within_a_cell_are_normalized(read):
    assert read("faq.xlsx", build_workbook(FAQ=[HEADER, ["Why?", "a\r\nb"]]))[0].answer == "a\nb"


def test_every_sheet_with_a_question_column_is_read(read):
    book = build_workbook(
        Notes=[["Read me"]],
        Empty=[],
        One=[HEADER, ["Why?", "So."]],
        Two=[[], ["Our FAQ"], ["", *HEADER], ["", "How?", "Thus."]],
    )
    rows = read("faq.xlsx", book)
    assert get_pairs(rows) == [("Why?", "So."), ("How?", "Thus.")]
    assert rows[1].where.endswith("faq.xlsx, sheet 'Two', row 4")


def test_a_merged_answer_holds_for_all_its_rows(read):
    book = build_workbook(merge="B2:B3", FAQ=[HEADER, ["Why?", "So."], ["How come?"]])
    assert get_pairs(read("faq.xlsx", book)) == [("Why?", "So."), ("How come?", "So.")]


def test_an_empty_workbook_yields_nothing(read):
    assert read("faq.xlsx", build_workbook(FAQ=[])) == []


def test_a_workbook_without_questions_is_refused(read_error):
    assert "no question column among 'a', 'b'" in read_error(
        "faq.xlsx", build_workbook(FAQ=[["a", "b"]])
    )


def test_a_damaged_workbook_is_refused(read_error):
    assert "not a readable workbook" in read_error("faq.xlsx", build_workbook(FAQ=[HEADER])[:900])


def test_rows_that_repeat_an_earlier_sheet_are_skipped(read, warnings):
    book = build_workbook(
        Numbered=[["No", *HEADER], [1, "Why?", "So."]],
        Plain=[HEADER, ["Why?", "So."], ["Why?", "Because."]],
    )
    assert get_pairs(read("faq.xlsx", book)) == [("Why?", "So."), ("Why?", "Because.")]
    assert "skipped 1 rows" in warnings[0]


def test_a_sheet_without_a_header_is_read_unless_another_has_one(read, warnings):
    rows = [["Why?", "It is so."], ["How?", "Like this."]]
    assert get_pairs(read("faq.xlsx", build_workbook(FAQ=rows))) == [tuple(row) for row in rows]
    assert len(read("faq.xlsx", build_workbook(Drafts=rows, FAQ=[HEADER, rows[0]]))) == 1
    assert "sheet 'Drafts': skipped" in warnings[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(
    ("table", "row", "outcome"),
    [
        ([], 1000, "no header in the first 50 rows"),
        ([HEADER], 1000, "cell XFD1000"),
        ([HEADER], 2**20, "XFD1048576"),
    ],
)
def test_a_cell_in_the_far_corner_takes_no_memory(write, table, row, outcome):
    rows = [*table, *[[]] * (row - 1 - len(table)), [None] * 16383 + ["x"]]
    script = """if True:
        import sys
        from esrerank.indexer.readers import read_rows
        try:
            list(read_rows(sys.argv[1]))
        except Exception as error:
            print(error, file=sys.stderr)
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    command = [sys.executable, "-c", script, write("faq.xlsx", build_workbook(FAQ=rows))]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert outcome in result.stderr
    assert int(result.stdout) < 100_000  # kB
