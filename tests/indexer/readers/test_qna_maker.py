HEADER = "Question\tAnswer\tSource\tMetadata"


def test_rows_that_share_an_answer_share_an_id(read):
    rows = read("kb.tsv", f"{HEADER}\nWhy?\tSo.\t\t\nHow?\tThus.\t\t\nHow come?\tSo.\t\t\n")
    assert rows[0].id == rows[2].id != rows[1].id


def test_an_id_survives_an_edit_of_the_answer(read):
    before, after = (read("kb.tsv", f"{HEADER}\nWhy?\t{text}\t\t\n") for text in ("So.", "Thus."))
    assert before[0].id == after[0].id


def test_rows_of_an_ordinary_table_are_not_merged_or_unescaped(read):
    rows = read("faq.tsv", "Question\tAnswer\nWhere?\tC:\\new\nWhence?\tC:\\new\n")
    assert [(row.id, row.answer) for row in rows] == [("", "C:\\new")] * 2


def test_metadata_becomes_facets_and_the_words_of_users_are_dropped(read):
    (row,) = read(
        "kb.tsv",
        f"{HEADER}\tSuggestedQuestions\tIsContextOnly\tPrompts\tQnaId\n"
        'Why?\tOne\\nTwo\tfaq.docx\tteam:sales|opens:9:00\t[{"q":"my card"}]\tFalse\t[]\t4\n',
    )
    assert (row.id, row.answer) == ("4", "One\nTwo")
    assert row.extra == {"Source": "faq.docx", "team": "sales", "opens": "9:00"}
