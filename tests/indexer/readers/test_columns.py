import pytest

from esrerank.errors import InputError
from esrerank.indexer.readers import Columns, read_paraphrases
from esrerank.indexer.readers.ids import compute_paraphrase_key

from .helpers import get_pairs


def test_a_plain_name_wins_over_a_partial_match(read):
    (row,) = read("faq.csv", "title,body,question,answer\nPaying,Long,How?,Thus.\n")
    assert get_pairs([row]) == [("How?", "Thus.")]
    assert row.extra == {"title": "Paying", "body": "Long"}


def test_named_columns_win_over_default_names(read):
    text = "Frage,question,Nr.,id\nWarum?,Why?,7,8\n"
    (row,) = read("faq.csv", text, question="frage", answer="question", id="Nr.")
    assert (row.question, row.answer, row.id, row.extra) == ("Warum?", "Why?", "7", {"id": "8"})


@pytest.mark.parametrize(
    "header",
    [
        "FAQ Questions,FAQ Answers",
        "user_query,bot_response",
        "Questions from riders,Approved answer",
        "Frage,Antwort",
        "Question,Réponse",
        "PREGUNTAS,RESPUESTAS",
        "Pytanie,Odpowiedz",
        "問題Question,答案Answer",
        "Вопрос,Ответ",
    ],
)
def test_a_header_may_have_other_words_or_another_language(read, header):
    assert get_pairs(read("faq.csv", f"{header},Question type\nWhy?,So.,a\n")) == [("Why?", "So.")]


@pytest.mark.parametrize(
    "text",
    [
        "Question 2,Question 1,Question 3,Answer\nHow come?,Why?,,So.\n",
        'Utterances,Response\n"Why?\nHow come?",So.\n',
        "question,question_2,answer\nWhy?,How come?,So.\n",
        "question,Alternative questions,answer\nWhy?,How come? | ,So.\n",
    ],
)
def test_further_question_columns_are_paraphrases_of_one_entry(read, text):
    rows = read("faq.csv", text)
    assert get_pairs(rows) == [("Why?", "So."), ("How come?", "So.")]
    assert {row.id for row in rows} == {compute_paraphrase_key("Why?")}


def test_pairs_of_questions_are_not_taken_for_paraphrases(write):
    path = write("pairs.csv", "id,question1,question2,is_duplicate\n1,Why?,When?,0\n")
    with pytest.raises(InputError, match="no question column"):
        list(read_paraphrases([path], Columns()))


def test_known_duplicates_need_neither_an_answer_nor_every_id(read):
    rows = read("duplicates.csv", "question,id\nWhy?,7\nHow?,\nWhen?\n")
    assert [row.id for row in rows] == ["7", "", ""]


def test_a_column_that_is_never_an_answer_is_not_ambiguous(read):
    assert read("faq.csv", "question,Category\nWhy?,Billing\n")[0].extra == {"Category": "Billing"}


def test_an_empty_name_says_that_there_is_no_such_column(read):
    (row,) = read("faq.csv", "question,Team,id\nWhy?,Sales,7\n", answer="", id="")
    assert (row.answer, row.id, row.extra) == ("", "", {"Team": "Sales", "id": "7"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Wieso;Weil\nWarum?;Darum\n", "row 1: no question column among 'Wieso', 'Weil'"),
        ("Wieso,Weil,Art\nWarum?,Darum,question\nWie?,So,x\n", "no question column"),
        ("Question,What we say\nWhy?,So.\n", "no answer column among 'Question', 'What we say'"),
        ("title,subject,answer\n", "the question could be any of 'title', 'subject'"),
        ("question,Answer,answers\n", "name one with --answer"),
        ("question,answer,team,team\n", "2 columns are named 'team'"),
    ],
)
def test_an_ambiguous_header_is_refused_with_the_columns_seen(read_error, text, cause):
    assert cause in read_error("faq.csv", text)


def test_a_named_column_must_exist(read_error):
    assert "no column 'key' among" in read_error("faq.csv", "question,answer\nWhy?,So.\n", id="key")
