import pytest

from esrerank.errors import InputError
from esrerank.indexer.readers import Columns, read_paraphrases

from .helpers import get_pairs

CLEAN = 'question,answer\nHow do I pay?,"By card,\nor cash."\nIs it free?,No\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN + "\n,\n  \n",
        CLEAN + "question,answer\n",
        "Questions\nExported,today\n\n" + CLEAN,
        CLEAN.replace("question,answer", " QUESTIONS , Answer_Text ,,"),
        CLEAN.replace('?,"', '?, "'),
        'question;answer\nHow do I pay?;"By card,\nor cash."\nIs it free?;No\n',
        'question\tanswer\nHow do I pay?\t"By card,\nor cash."\nIs it free?\tNo\n',
        'question|answer\nHow do I pay?|"By card,\nor cash."\nIs it free?|No\n',
        'sep=^\nquestion^answer\nHow do I pay?^"By card,\nor cash."\nIs it free?^No\n',
        ',question,answer\n0,How do I pay?,"By card,\nor cash."\n1,Is it free?,No\n',
    ],
)
def test_the_way_a_table_was_saved_makes_no_difference(read, text):
    rows = read("faq.csv", text)
    assert get_pairs(rows) == [("How do I pay?", "By card,\nor cash."), ("Is it free?", "No")]
    assert not any(row.extra for row in rows)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_the_encodings_that_excel_saves_are_read(read, warnings, encoding):
    text = "question\tanswer\n" + "Why?\tSo.\n" * 10_000 + "Café?\t€20\n"
    assert get_pairs(read("faq.txt", text.encode(encoding)))[-1] == ("Café?", "€20")
    assert len(warnings) == "".join(warnings).count("Windows-1252") == (encoding == "cp1252")


@pytest.mark.parametrize(
    "row", ['{},"{}"\n', "{};{}\n", "{}\t{}\n", "{}|{}\n", '7,Bikes,{},"{}"\n', '"{1}",{0}\n']
)
@pytest.mark.parametrize("name", ["faq.csv", "faq.txt"])
def test_a_table_without_a_header_keeps_its_first_row(read, warnings, name, row):
    faq = [("How do I pay?", "By card, or cash."), ("Is it free?", "No, it is not.")]
    assert get_pairs(read(name, "".join(row.format(*pair) for pair in faq))) == faq
    assert "no header row" in warnings[0]


@pytest.mark.parametrize(
    "rows",
    [
        "How do I pay?,pay\n",
        "How do I pay?,By card.,At the shop.\n",
        "Why?,So, so\nHow?,So\n",
        "Payment,By card.\nLocks,Yes.\n",
    ],
)
def test_columns_that_are_ambiguous_are_not_guessed(read_error, rows):
    assert "row 1: no header row: add a first row" in read_error("faq.csv", rows)


def test_the_columns_of_paraphrases_are_never_guessed(write):
    rows = "How do I pay?,card payment\n"
    with pytest.raises(InputError, match="such as 'question,id'"):
        list(read_paraphrases([write("test.csv", rows)], Columns()))
    (row,) = read_paraphrases([write("test.csv", "question,id\n" + rows)], Columns())
    assert row.id == "card payment"


def test_rows_have_the_numbers_that_a_spreadsheet_shows(read):
    rows = read("faq.csv", "sep=,\nOur FAQ\n\n" + CLEAN)
    assert [row.where.split("faq.csv, ")[1] for row in rows] == ["row 4", "row 5"]


def test_other_columns_are_kept_where_they_have_a_value(read):
    first, second = read(
        "faq.csv", "ID,Question,Answer,Duplicate of,Team\n1,Why?,So.,,Sales\n2.0,How come?,,1.0\n"
    )
    assert (first.id, first.duplicate_of, first.extra) == ("1", "", {"Team": "Sales"})
    assert (second.id, second.duplicate_of, second.extra) == ("2", "1", {})


def test_a_row_with_only_a_category_names_the_rows_below_it(read):
    text = "id,Category,question,answer\n"
    text += ",Paying,,\n1,,How?,So.\n2,Own,Why?,So.\n,Riding,,\n3,,Far?,No.\n4,,,"
    assert [row.extra["Category"] for row in read("faq.csv", text)] == ["Paying", "Own", "Riding"]


def test_the_padding_that_word_leaves_is_windows_1252_too(read):
    answer = "1." + "\xa0" * 6 + "Wait" + "\u2026" * 5
    assert read("faq.csv", f"question,answer\nHow?,{answer}".encode("cp1252"))[0].answer == answer


def test_a_cell_may_be_long(read):
    assert len(read("faq.csv", "question,answer\nWhy?," + "x" * 500_000)[0].answer) == 500_000


def test_a_tsv_that_never_quotes_keeps_its_quotes(read):
    rows = read("faq.tsv", 'question\tanswer\n"Save" fails\tPress "Retry"\nWhy?\tSo.\n')
    assert get_pairs(rows) == [('"Save" fails', 'Press "Retry"'), ("Why?", "So.")]


@pytest.mark.parametrize("text", ["", "\ufeff", "\n \n", ",,\n,,\n", "question,answer\n"])
def test_a_file_without_rows_yields_nothing(read, text):
    assert read("faq.csv", text) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("question,answer\nWhy?,This, and that\n", "row 2: more cells than the header's 2"),
        ("question,answer,\nWhy?,This, and that\n", "row 2: more cells"),
        ("Questions;\nWieso;Weil\nWarum?;Darum\n", "row 2: more cells"),
        ("question,answer\nWhy?,This\nand that\n", "row 3: one cell, 'and that'"),
        ('question,answer\nWhy?,"So.\nHow?,Thus.\n', "row 2: a quote is not closed"),
        ('question,answer\nWhy?,"So.\nHow?,"Thus."\n', "row 2: a quote is not closed"),
        ('question\tanswer\nWhy?\t"So.\nHow?\tThus.\n', "row 2: a quote is not closed"),
        ("question,answer\nWhy?,So.\n ,Thus.\n", "row 3: no question"),
        ("question,answer,notes\nWhy?,So.,\n,,Ask Ann.\n", "row 3: no question"),
        ("\n" * 60 + CLEAN, "no header in the first 50 rows"),
        ("question,answer\nWhy?,So.\nПочему?,So.\n".encode("cp1251"), "line 3: not UTF-8"),  # noqa: RUF001
        ("question,answer\nCafé?,Oui\n".encode() + b"Why?,\xff\n", "line 3: not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_bad_row_is_reported_with_its_number(read_error, text, cause):
    assert cause in read_error("faq.csv", text)
