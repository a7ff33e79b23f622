"""What BM25 finds under the default mapping, in other languages, and in HTML answers."""

import pytest

from esrerank.indexer import index_rows
from esrerank.indexer.analysis import FILTER_CHAINS, build_analysis

from ..support.files import SAMPLE, SHARED, needs_shared, write_csv
from ..support.http import build_match_body
from ..support.running import run_app_server, run_command

QUESTIONS = {
    "code": "How do I pair the KT-4410 speaker?",
    "joined": "Is the AB200 covid safe?",
    "cafe": "When is the café open?",
    "resume": "Where do I send my résumé?",
    "it": "How do I contact IT?",
    "wifi": "Is it on the office's Wi-Fi 3.5 network?",
}
GERMAN = [
    ("1", "Wo sind die Häuser der Verwaltung zu finden?", "<p>Gleich hinter dem Bahnhof.</p>"),
    ("2", "Wie ändere ich meine Anschrift?", "Schreiben Sie uns eine kurze Nachricht."),
]
HTML = (
    '<p class="note">Return a <b>List&lt;Long&gt;</b> or List<String>.</p><ul><li>Caf&eacute;</ul>'
    '<a href="https://example.com/secret">Read on</a><!-- draft --><script>var hidden</script>'
)
MANY_LANGUAGES = (
    "The houses' Häuser und l'été dell'anno qu'il d'un canciones meninas İstanbul'daki kitapları "  # noqa: RUF001
    "ΟΔΟΣ книгами کتاب‌ها الكتاب ١٢٣ किताबें বইগুলো ภาษาไทย 東京都に ｶﾀｶﾅ b'fhearr n-athair "  # noqa: RUF001
    "fietsen kinderen talojen böckerna پیاوەکان de la el het en och"
)


def get_highlighted_hit(engine, name, query):
    highlighted = {"query": query, "highlight": {"fields": {"*": {}}}}
    (hit,) = engine.search(name, highlighted)["hits"]["hits"]
    ((fragment,),) = hit["highlight"].values()
    return hit["_id"], fragment.replace("<em>", "[").replace("</em>", "]")


@pytest.fixture
def built(engine, name):
    index_rows([{"id": k, "question": q} for k, q in QUESTIONS.items()], name, url=engine.url)
    return name


@pytest.fixture
def german(tmp_path):
    return write_csv(tmp_path / "f.csv", "id,question,answer", GERMAN)


def test_english_analyzer_matches_accents_codes_and_uppercase_it(engine, built):
    searches = {
        "code": ["kt4410", "KT-4410", "kt 4410", "4410"],
        "joined": ["ab-200", "AB200"],
        "cafe": ["cafe", "café"],
        "resume": ["resume"],
        "it": ["IT"],
        "wifi": ["wifi", "wi-fi", "3.5", "offices"],
    }
    for entry, texts in searches.items():
        for text in texts:
            every_word = build_match_body({"query": text, "operator": "and"})
            assert engine.ids(built, every_word) == [entry], text
    assert engine.ids(built, build_match_body("covid-19")) == ["joined"]
    assert engine.ids(built, build_match_body("is it 5")) == []


def test_english_analyzer_supports_phrases_and_highlights(engine, built):
    def highlight_phrase(text, kind="match_phrase"):
        entry, fragment = get_highlighted_hit(engine, built, {kind: {"question": text}})
        assert fragment.replace("[", "").replace("]", "") == QUESTIONS[entry]
        return fragment.replace("] [", " ").replace("]-[", "-")

    for text in ("KT-4410 speaker", "kt4410 speaker"):
        assert highlight_phrase(text) == "How do I pair the [KT-4410 speaker]?"
    assert highlight_phrase("cafe open") == "When is the [café open]?"
    assert "[pair]" in highlight_phrase("pair the KT-44", "match_phrase_prefix")
    for question in QUESTIONS.values():
        highlight_phrase(question)
    assert engine.ids(built, {"query": {"match_phrase": {"question": "speaker KT-4410"}}}) == []


def test_html_is_stored_without_comments_and_searched_as_text(engine, name):
    rows = [{"id": "1", "question": "Q", "answer": HTML}, {"question": "R", "answer": "Set<Byte>"}]
    index_rows(rows, name, url=engine.url)
    assert engine("GET", f"/{name}/_source/1").json()["answer"] == HTML.replace(
        "<!-- draft -->", ""
    )
    for text in ("string", "long", "cafe", "read", "byte"):
        assert len(engine.ids(name, build_match_body(text, "answer"))) == 1, text
    markup = "p class note b lt ul li eacute href https example.com secret draft var hidden"
    assert engine.ids(name, build_match_body(markup, "answer")) == []
    assert "[Return] a" in get_highlighted_hit(engine, name, {"match": {"answer": "return"}})[1]


def test_a_language_has_its_analyzer(engine, index, name, german):
    assert index(german, "--language", "German").status == 0
    assert (
        engine.ids(name, build_match_body("Haus"))
        == engine.ids(name, build_match_body("Bahnhöfe", "answer"))
        == ["1"]
    )
    assert index(german, "--language", "klingon").assert_failure(3, "german", "standard")
    index_rows([{"question": "東京都に住む"}], f"{name}-ja", language="japanese", url=engine.url)
    assert [len(engine.ids(f"{name}-ja", build_match_body(text))) for text in ("東京", "京東")] == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    "language", sorted(FILTER_CHAINS.keys() - {"persian"})
)  # only newer engines stem it
def test_html_answers_get_the_same_terms_as_the_engines_own_analyzer(engine, language):
    def analyze_text(**options):
        response = engine("POST", "/_analyze", {"text": MANY_LANGUAGES, **options}).json()
        return [(token["token"], token["position"]) for token in response["tokens"]]

    settings = build_analysis(language, has_html=True).settings
    analyzer = settings["analyzer"]["esrerank_html"]
    inline_filters = {
        kind: [settings[kind].get(step, step) for step in analyzer[kind]]
        for kind in ("char_filter", "filter")
    }
    assert analyze_text(tokenizer=analyzer["tokenizer"], **inline_filters) == analyze_text(
        analyzer=language
    )


def test_evaluate_gives_its_scratch_index_the_language(engine, german, tmp_path):
    test = write_csv(tmp_path / "t.csv", "question,id", [("Haus", "1"), ("meine Anschrift", "2")])
    command = ["evaluate", test, "--faq", german, "--url", engine.url, "--json"]
    assert run_command(*command).json()["bm25"]["p@1"] == 0.5
    assert run_command(*command, "--language", "german").json()["bm25"]["p@1"] == 1


def test_an_faq_that_the_model_cannot_read_is_named_with_the_remedy(index, run_status, german):
    built, actual = index(german, "--language", "german"), run_status()
    assert (built.status, actual.status) == (0, 1)
    for output in (built.err, actual.out):
        assert "esrerank convert sentence-transformers/paraphrase-multilingual-MiniLM" in output
        assert "--model DIR --language" in output
    assert index(SAMPLE, "--language", "english").err == ""


@needs_shared
def test_only_the_real_faqs_in_other_languages_get_that_notice(engine, name):
    def has_language_notice(faq):
        result = run_command(
            "index", faq, "--index", name, "--url", engine.url, "--dry-run", "--json"
        )
        return any("cannot read" in notice for notice in result.json()["notices"])

    faqs = [faq for faq in SHARED.glob("data/*/faq.csv") if faq.parent.name != "quora"]
    actual = {faq.parent.name for faq in faqs if has_language_notice(faq)}
    assert actual == {"covid-de", "massive-es", "massive-ja"}


def test_an_abbreviation_with_a_digit_is_one_term(engine, name):
    questions = {
        "late": "Can I book until 2 pm?",
        "helmet": "Is a helmet 3 euros for 86 days?",
        "codes": "Where are my 2FA-codes for 3D printing?",
        "quota": "Is the limit 5 GB in version 2.0?",
    }
    index_rows([{"id": k, "question": q} for k, q in questions.items()], name, url=engine.url)
    expected = {
        "2FA": ["codes"],
        "3d": ["codes"],
        "mp3": [],
        "x86": [],
        "2pm": ["late"],
        "5GB": ["quota"],
        "v2.0": ["quota"],
        "3": ["helmet"],
    }
    assert {text: engine.ids(name, build_match_body(text)) for text in expected} == expected
    assert engine.ids(name, {"query": {"match_phrase": {"question": "3D printing"}}}) == ["codes"]


def test_an_abbreviation_is_not_answered_with_an_entry_that_has_only_its_digit(engine, name):
    rows = [
        ("book", "How do I book a bike?", "Open the map and tap Book."),
        ("flat", "What if a tyre is flat?", "Lock the bike and report it in the app."),
        ("night", "Can I ride at night?", "Yes, every bike has lamps."),
        ("lost", "I left my bag in the basket", "Phone the depot."),
        (
            "two-step",
            "How do I turn on two-factor authentication?",
            "Open Security and scan the code.",
        ),
        ("late", "Can I book for the same day?", "Yes, until 2 pm."),
        ("helmet", "Do you hire out helmets?", "Yes, for 3 euros."),
        ("code", "How do I pair the KT-4410?", "Hold its button."),
    ]
    records = [dict(zip(("id", "question", "answer"), row, strict=True)) for row in rows]
    index_rows(records, name, url=engine.url)

    def search_ids(text):
        query = {"multi_match": {"query": text, "fields": ["question^2", "answer"]}}
        return proxy.ids(name, {"query": query})

    with run_app_server(engine.url, name) as proxy:
        assert search_ids("2FA")[:1] == ["two-step"]
        assert search_ids("kt4410")[:1] == ["code"]
        for text in ("3D", "mp3"):
            assert "helmet" not in search_ids(text)
            assert proxy("GET", f"/_esrerank/answer?q={text}").json()["answer"] is None
