"""Which entry comes first, and which questions are answered, through the proxy."""

import json
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest

from esrerank import read_rows
from esrerank.indexer import index_rows

from .. import format_1
from ..conftest import make_index_name
from ..support.files import SAMPLE, SHARED, needs_shared
from ..support.running import run_app_server, wait_until

CODES = {
    "kt-4410": "How do I pair the KT-4410 speaker?",
    "kt-4410.1": "How do I pair the KT-4410.1 speaker?",
    "kt-4411": "How do I pair the KT-4411 speaker?",
    "kt-4140": "How can I connect my KT-4140 speaker to my phone?",
    "402": "What does error 402 mean?",
    "403": "Why am I getting error 403?",
    "windows-10": "Does the app work on Windows 10?",
    "windows-11": "Is Windows 11 supported?",
    "windows-7": "Can I install the app on Windows 7?",
}
OTHER_LANGUAGES = {
    "zh-password": "如何修改密码？",  # noqa: RUF001
    "zh-cancel": "如何取消订阅？",  # noqa: RUF001
    "ru-password": "Как изменить пароль?",
    "ru-cancel": "Как отменить подписку?",
    "de-cancel": "Wie kann ich meine Bestellung stornieren?",
    "de-size": "Wie kann ich meine Größe ändern?",
}
GREETING = (
    "Hello team, I hope you are all well. I have been a customer for about six years now and have "
    "always been happy, and last week I was visiting my sister up north, where the weather was "
    "dreadful, so we stayed indoors and sorted out a lot of old paperwork together, which took us "
    "the whole weekend and was rather dull, to be perfectly honest with you. Anyway, to the point. "
)


UNCOVERED_QUESTIONS = [  # model-written, for the sample FAQ
    "is there an iphone app",
    "who is the CEO",
    "are you hiring",
    "do you have a shop in Berlin",
    "what is your company's carbon footprint",
    "do you have a loyalty programme",
    "can I become a supplier",
    "where are your products made",
    "do you sell furniture",
    "is the website available in French",
    "how do I leave a product review",
    "do you have an affiliate programme",
    "how do I wash a wool jumper",
    "when was the company founded",
    "can I buy shares in the company",
    "do you offer student internships",
    "how do I make a wish list",
    "is there a dark mode",
    "do you test on animals",
    "can I rent equipment",
    "what is the weather tomorrow",
    "do you have a public API",
    "is there parking at your office",
    "how do I sell my own products here",
    "do you sponsor sports teams",
]
BIKE_ENTRIES = [
    ("book", "How do I book a bike?", "Open the map and tap Book."),
    ("flat", "What if a tyre is flat?", "Lock the bike and report it in the app."),
    ("night", "Can I ride at night?", "Yes, every bike has lamps."),
    ("lost", "I left my bag in the basket", "Phone the depot."),
]


class Faq:
    def __init__(self, engine, http, name):
        self.engine, self.http, self.name = engine, http, name

    def search(self, text, client=None, **options):
        query = {"multi_match": {"query": text, "fields": ["question^2", "answer"], **options}}
        return (client or self.http).ids(self.name, {"query": query})

    def ask(self, text):
        """Return the verdict of `answer` for `text`, and the id of its best entry."""
        response = self.http("GET", f"/_esrerank/answer?{urlencode({'q': text})}").json()
        best = response["answer"] or next(iter(response["runners_up"]), {})
        return response["verdict"], best.get("id")


def build_rows(entries):
    return [dict(zip(("id", "question", "answer"), entry, strict=True)) for entry in entries]


@pytest.fixture(scope="module")
def serve_faq(engine):
    """Serve an existing index, or a new one of rows, or of questions by id."""
    with ExitStack() as stack:

        def start_proxy(source, mapping=None, **settings):
            if isinstance(source, dict):
                source = build_rows((*item, "Ask us.") for item in source.items())
            name = source if isinstance(source, str) else make_index_name()
            if name is not source:
                index_rows(source, name, url=engine.url, mapping=mapping)
            http = stack.enter_context(run_app_server(engine.url, name, **settings))
            wait_until(lambda: http("GET", "/_esrerank/answer?q=help").json()["scanned"])
            return Faq(engine, http, name)

        yield start_proxy


@pytest.fixture(scope="module")
def shop(serve_faq, sample):
    return serve_faq(sample)


@pytest.fixture(scope="module")
def codes(serve_faq):
    return serve_faq(CODES)


@pytest.fixture(scope="module")
def other_languages(serve_faq):
    return serve_faq(OTHER_LANGUAGES)


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("close account", "account-delete"),
        ("track my package", "order-track"),
        ("I was billed two times for my order", "pay-twice"),
    ],
)
def test_the_search_and_the_answer_agree_on_a_paraphrase(shop, text, entry):
    verdict, entry_id = shop.ask(text)
    assert (shop.search(text)[0], entry_id) == (entry, entry)
    assert verdict != "none"


def test_a_word_in_common_does_not_beat_the_meaning(serve_faq):
    faq = serve_faq(
        {
            "file": "How do I rename a file?",
            "join": "How do I join an organisation?",
            "leave": "Can I leave my organisation?",
            "name": "How can I change the name of our company?",
        }
    )
    assert faq.search("rename my organisation", faq.engine)[0] != "name"
    assert faq.search("rename my organisation")[0] == "name"


def test_what_operator_and_misses_is_found(shop):
    assert shop.search("close account permanently", shop.engine, operator="and") == []
    assert shop.search("close account permanently", operator="and")[0] == "account-delete"


@pytest.mark.parametrize(
    "text", ["mortgage", "zebra", "asdfgh", "qwerty uiop", "xyzzy plugh", "E99812", "🙂"]
)
def test_unrelated_word_or_nonsense_finds_nothing(shop, text):
    assert shop.search(text) == []


@pytest.mark.parametrize("text", ["How do I reset my router?", "How much does a car cost?"])
def test_similar_question_about_something_else_gets_no_answer(shop, text):
    assert shop.ask(text)[0] != "answer"


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("Does the app work on Windows 11?", "windows-11"),
        ("How do I pair the KT-4140 speaker?", "kt-4140"),
        ("How do I pair the kt4410 speaker?", "kt-4410"),
        ("pair KT-4410.1", "kt-4410.1"),
        ("What does error 403 mean?", "403"),
    ],
)
def test_the_entry_with_the_same_code_is_first(codes, text, entry):
    assert codes.search(text)[0] == entry
    verdict, entry_id = codes.ask(text)
    assert (verdict != "none", entry_id) == (True, entry)


def test_an_unknown_code_gets_no_answer(codes):
    assert codes.ask("What does error 402 mean?") == ("answer", "402")
    assert codes.ask("What does error 500 mean?")[0] != "answer"
    assert codes.search("What does error 500 mean?")[0] in ("402", "403")


@pytest.mark.parametrize("greetings", [1, 5])
@pytest.mark.parametrize(
    ("question", "entry"),
    [("How do I reset my password?", "password-reset"), ("Can I cancel my order?", "order-cancel")],
)
def test_a_question_after_a_long_greeting_is_read(shop, greetings, question, entry):
    assert shop.search(GREETING * greetings + question)[0] == entry


@pytest.mark.parametrize(
    "text",
    ["Wie kann ich meine Katze füttern?", "Как испечь хлеб?", "如何做蛋糕？"],  # noqa: RUF001
)
def test_an_off_topic_question_in_another_language_gets_no_answer(other_languages, text):
    assert other_languages.ask(text)[0] == "none"


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("Bestellung stornieren", "de-cancel"),
        ("отменить", "ru-cancel"),
        ("修改密码", "zh-password"),
    ],
)
def test_the_engines_hit_in_another_language_stays_first(other_languages, text, entry):
    assert other_languages.search(text)[0] == entry


@pytest.fixture(scope="module", params=["ours", "not ours"])
def shop_with_code(engine, serve_faq, request):
    """The sample FAQ, in which one answer has a code, and another question the word `error`."""
    rows = [{"id": r.id, "question": r.question, "answer": r.answer} for r in read_rows(SAMPLE)]
    rows.append({"id": "site", "question": "Why does the site show an error?", "answer": "Reload."})
    next(row for row in rows if row["id"] == "pay-declined")["answer"] += " You see error E4012."
    if request.param == "ours":
        return serve_faq(rows)
    name = make_index_name()
    for row in rows:
        engine("PUT", f"/{name}/_doc/{row['id']}", row)
    engine("POST", f"/{name}/_refresh")
    return serve_faq(name)


@pytest.mark.parametrize("text", ["E4012", "error E4012", "billing address"])
def test_a_match_in_an_answer_stays_first(shop_with_code, text):
    options = {"type": "cross_fields", "operator": "and"}
    assert shop_with_code.search(text, shop_with_code.engine, **options)[0] == "pay-declined"
    assert shop_with_code.search(text, **options)[0] == "pay-declined"


def test_an_unknown_name_does_not_swamp_the_question(serve_faq):
    questions = {row.id: f"{row.question[:-1]} in Vorlanix?" for row in read_rows(SAMPLE)}
    faq = serve_faq(questions | {"decoy": "What is Quibzor?"})
    assert faq.search("how do I close my account in Quibzor")[0] == "account-delete"


@pytest.mark.parametrize("model", [format_1.MODEL, None], ids=["its own model", "another model"])
def test_a_format_1_index_keeps_what_its_known_duplicates_find(engine, serve_faq, name, model):
    faq = serve_faq(format_1.make_index(engine, name), model=model)
    for row in read_rows(format_1.DUPLICATES):
        assert faq.search(row.question, engine)[0] == faq.search(row.question)[0] == row.id


def test_other_word_with_the_same_first_letters_is_at_most_a_suggestion(serve_faq):
    entries = [
        ("employee", "How do I register as an employee?", "Ask for an invitation."),
        ("abroad", "How do I make an international transfer?", "Enter the IBAN."),
    ]
    faq = serve_faq(build_rows(entries))
    assert faq.ask("How do I register as an employer?") == ("suggestion", "employee")
    assert faq.ask("How do I make an internal transfer?") == ("suggestion", "abroad")
    assert faq.ask("How do I make international transfers?") == ("answer", "abroad")


def test_digit_in_an_abbreviation_is_not_a_number(serve_faq):
    entries = [
        *BIKE_ENTRIES,
        ("two-step", "How do I turn on two-factor authentication?", "Open Security and scan it."),
        ("late", "Can I book for the same day?", "Yes, until 2 pm."),
        ("helmet", "Do you hire out helmets?", "Yes, for 3 euros."),
    ]
    faq = serve_faq(build_rows(entries))
    assert faq.search("2FA")[0] == "two-step"
    assert [faq.ask(text)[0] for text in ("3D", "mp3")] == ["none", "none"]


def test_at_most_two_uncovered_questions_get_an_answer(shop):
    answered = [text for text in UNCOVERED_QUESTIONS if shop.ask(text)[0] == "answer"]
    assert len(UNCOVERED_QUESTIONS) == 25
    assert len(answered) <= 2, answered


def test_paraphrase_with_no_word_in_common_is_at_least_a_suggestion(shop):
    verdict, entry_id = shop.ask("the package came broken")
    assert (verdict != "none", entry_id) == (True, "ship-damaged")


def serve_sample(serve_faq, file_name, mapping=None):
    return serve_faq(list(read_rows(SHARED / "samples" / file_name)), mapping)


@needs_shared
def test_subject_term_does_not_decide_the_order(serve_faq):
    faq = serve_sample(serve_faq, "search-subject-terms.csv")
    expected = {
        "pedelec minimum age": "age",
        "pedelec price": "price",
        "pedelec range": "range",
        "pedelec theft": "stolen",
        "is a pedelec waterproof": "rain",
        "pedelec top speed": "speed",
        "where to recharge a pedelec": "charge",
    }
    actual = {text: faq.search(text)[0] for text in expected}
    assert len(actual.items() & expected.items()) >= 6, actual
    assert faq.search("what is a pedelec")[0] == "what"


@needs_shared
def test_entry_that_an_engine_synonym_finds_stays_first(serve_faq):
    mapping = json.loads((SHARED / "samples/search-synonyms.mapping.json").read_text())
    faq = serve_sample(serve_faq, "search-synonyms.csv", mapping)
    texts = ["how do I cancel my premium membership", "how do I get an RMA", "where is my RMA"]
    assert [faq.search(text, faq.engine)[0] for text in texts] == ["club", "label", "label"]
    assert [faq.search(text)[0] for text in texts] == ["club", "label", "label"]


@needs_shared
def test_opposite_or_other_name_is_at_most_a_suggestion(serve_faq):
    faq = serve_sample(serve_faq, "answer-opposite-or-other-name.csv")
    texts = [
        *("How do I export my routes?", "export my routes"),
        *("How do I withdraw money from my wallet?", "withdraw money"),
        *("What is the minimum rider weight?", "minimum rider weight"),
        *("What time does the depot close?", "what time the depot closes"),
        *("Do you take Google Pay?", "Google Pay"),
        *("Who is Tomas Novak?", "Tomas Novak"),
    ]
    assert [text for text in texts if faq.ask(text)[0] == "answer"] == []
    assert faq.ask("How do I import my routes?") == ("answer", "import")


@needs_shared
@pytest.mark.parametrize(
    ("file_name", "expected"), [("rerank-scores.json", [0]), ("rerank-long-passage.json", [1])]
)
def test_rerank_gives_only_the_relevant_text_a_score_over_one_half(
    serve_faq, sample, file_name, expected
):
    request = json.loads((SHARED / "samples" / file_name).read_text())
    results = (
        serve_faq(sample, rerank_api=True).http("POST", "/v2/rerank", request).json()["results"]
    )
    assert results[0]["index"] == expected[0]
    assert [result["index"] for result in results if result["relevance_score"] > 0.5] == expected
