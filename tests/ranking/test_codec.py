"""The stored form of a document: terms, passages, and the encodings of each format."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from esrerank.model import codec, passages
from esrerank.model.documents import Document, encode_documents, get_passage_text, split_passages
from esrerank.model.terms import find_code_kinds, hash_terms, split_terms
from esrerank.ranking.distance import Scorer
from esrerank.ranking.ranker import Ranker

TITLE = "How do I pay?"
BODY = "We take credit cards and bank transfers, in every country to which we deliver. " * 9
DOCUMENTS = [
    Document(TITLE, (BODY,), ("payment methods",), ("can I use my visa",)),
    Document(TITLE, ()),
    Document("🙂", ("🙂", BODY)),
    Document("🙂", ("🙂",)),
    Document("", ()),
]
OTHER_FINGERPRINT = bytes(8)


def encode_one(model, document, stored=b""):
    return encode_documents(model, [document], [stored])[0]


def unpack_one(model, encoding):
    return codec.unpack_encodings([encoding], model.manifest.dimensions)


def pack_legacy(version, fingerprint, title_vectors, answer_vectors=codec.NO_VECTORS):
    if version == 1:
        return b"\1" + fingerprint + title_vectors.tobytes()
    header = b"\2" + fingerprint + bytes([len(title_vectors), len(answer_vectors)]) + bytes(293)
    return header + title_vectors.tobytes() + answer_vectors.tobytes()


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        ("Deleting accounts", "delete account"),
        ("KT-4410", "kt4410"),
        ("MP-3", "mp3"),
        ("covid-19", "covid19"),
        ("CAFÉ", "cafe"),
        ("shipped deliveries", "shipping delivery"),
        ("修改密码", "修改 改密 密码"),
    ],
)
def test_spelling_variants_give_the_same_terms(text, equivalent):
    assert split_terms(text) == split_terms(equivalent) != []


@pytest.mark.parametrize("abbreviation", ["2FA", "3D", "mp3", "B2B", "IPv6"])
def test_abbreviation_with_a_digit_is_one_term(abbreviation):
    assert split_terms(abbreviation) == [abbreviation.lower()]


def test_code_kind_is_the_preceding_word():
    kinds = find_code_kinds(split_terms("Error 402 on the KT-4410.1, for 3 days, in mp3"))
    assert kinds == {"402": "error#", "4410.1": "kt#", "3": "", "mp3": "mp#"}


def test_format_3_layout_terms_and_passages_never_change():
    body = ["Its batteries ran flat. 修改密码, café. " * 7]
    term_lists = [hash_terms(text) for text in split_passages(body)]
    title = codec.TitleSection(
        np.ones((1, 4), np.int8), hash_terms("Why does my KT-4410 beep?"), [7]
    )
    section = codec.BodySection(np.ones((len(term_lists), 4), np.int8), term_lists)
    encoding = codec.pack_encoding(OTHER_FINGERPRINT, title, section)
    assert hashlib.sha256(encoding).hexdigest()[:16] == "8b0c527dbc66b20c"


def test_encoding_does_not_depend_on_the_other_documents(model):
    assert encode_documents(model, DOCUMENTS) == [encode_one(model, each) for each in DOCUMENTS]


@pytest.mark.parametrize("document", DOCUMENTS)
def test_title_and_then_body_gives_the_same_encoding_as_both_at_once(model, document):
    complete = encode_one(model, document)
    title_only = encode_one(model, document._replace(body=None))
    assert (codec.has_body(complete), codec.has_body(title_only)) == (True, False)
    assert codec.remove_body(complete) == title_only
    assert encode_one(model, Document("ignored", document.body), title_only) == complete


@pytest.mark.parametrize("document", DOCUMENTS)
def test_encoding_survives_base64_and_splitting(model, document):
    encoding = encode_one(model, document)
    assert codec.is_current(encoding, model.manifest)
    assert codec.decode_base64(codec.encode_base64(encoding).rstrip("=")) == encoding
    assert codec.join_encoding(*codec.split_encoding(encoding)) == encoding


def test_extract_vectors_separates_titles_from_readable_passages(model):
    encodings = [*encode_documents(model, DOCUMENTS), b""]
    extracted = codec.extract_vectors(encodings, model.manifest.dimensions)
    assert extracted.title_owners.tolist() == [0, 0, 0, 1]
    assert extracted.passage_owners.tolist() == [0, 0, 0, 2, 2, 2]
    assert np.array_equal(extracted.title_vectors[[0, 3]], model.encode([TITLE, TITLE]))


def test_body_is_read_up_to_the_character_limit(model):
    filler = "The canteen serves soup at noon. " * 700
    end = passages.MAX_TEXT_CHARACTERS - 20
    text = f"{filler[:end]} zebra {filler[:100]} giraffe"
    terms = unpack_one(model, encode_one(model, Document(TITLE, (text, "llama")))).terms
    assert [term in terms for term in hash_terms("zebra giraffe llama")] == [True, False, True]


def test_encoding_size_is_bounded(model):
    paraphrases = tuple(f"pay invoice number {number}" for number in range(300))
    document = Document(TITLE * 5000, ("a.",) * 5000, (), paraphrases)
    header = unpack_one(model, encode_one(model, document)).headers[0]
    assert header["passage_count"] == passages.MAX_PASSAGES
    assert 17 < header["title_vector_count"] <= 28


@given(st.lists(st.text("ab .!\n<>&;p/", max_size=400), max_size=3))
def test_passage_index_gives_the_passage_text(body):
    texts = split_passages(body)
    expected = [*texts, None]
    assert [get_passage_text(body, index) for index in range(len(expected))] == expected


def test_html_is_not_encoded(model):
    marked, plain = (Document(TITLE, (text,)) for text in ('<b class="x">By card</b>', "By card"))
    assert encode_one(model, marked) == encode_one(model, plain)


def test_private_paraphrase_leaves_no_terms(model):
    text = ("Ada Byron wants a refund to card 4111",)
    documents = [Document(TITLE), Document(TITLE, None, (), text), Document(TITLE, None, text)]
    title_only, private, public = (
        unpack_one(model, encoding).terms.tolist()
        for encoding in encode_documents(model, documents)
    )
    assert title_only == private != public


@pytest.mark.parametrize("version", [1, 2])
def test_legacy_encoding_keeps_its_paraphrase_vectors_and_gains_passages(model, version):
    vectors = model.encode(["lost card", "stolen wallet"])
    stored = pack_legacy(version, bytes.fromhex(model.manifest.fingerprint), vectors)
    assert codec.is_from_model(stored, model.manifest)
    batch = unpack_one(model, encode_one(model, Document("lost card", (BODY,)), stored))
    assert np.array_equal(batch.vectors[:2], vectors)
    assert batch.headers[["has_paraphrases", "passage_count"]].tolist() == [(1, 3)]


def test_format_2_answer_vectors_stand_in_for_a_body_that_is_not_read(model):
    vectors = model.encode(["lost card", "Phone the bank."])
    stored = pack_legacy(2, bytes.fromhex(model.manifest.fingerprint), vectors[:1], vectors[1:])
    encoding = encode_one(model, Document("lost card"), stored)
    assert np.array_equal(unpack_one(model, encoding).vectors, vectors)
    assert not codec.has_body(encoding)
    assert codec.remove_body(encoding) == encode_one(model, Document("lost card"))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_vectors_of_another_model_are_never_used_but_its_paraphrases_are_flagged(model, version):
    vectors = np.ones((2, 256), np.int8)
    stored = pack_legacy(version, OTHER_FINGERPRINT, vectors)
    if version == 3:
        title = codec.TitleSection(vectors, [], [], has_paraphrases=True)
        stored = codec.pack_encoding(OTHER_FINGERPRINT, title, None)
    assert not codec.is_from_model(stored, model.manifest)
    batch = unpack_one(model, encode_one(model, Document(TITLE), stored))
    assert np.array_equal(batch.vectors, model.encode([TITLE]))
    assert batch.headers["has_lost_paraphrases"].tolist() == [1]


@pytest.mark.parametrize("length", [1, 10, codec.HEADER_SIZE, codec.HEADER_SIZE + 100, -2])
def test_truncated_encoding_is_replaced(model, length):
    document = Document(TITLE, (BODY,))
    encoding = encode_one(model, document)
    assert not codec.is_current(encoding[:length], model.manifest)
    assert encode_one(model, document, encoding[:length]) == encoding


def test_ranker_cache_gives_what_encode_documents_does(model):
    ranker, expected = Ranker(model, Scorer("cpu")), encode_documents(model, DOCUMENTS)
    assert ranker.encode_documents(DOCUMENTS[:2]) == expected[:2]
    assert ranker.encode_documents(DOCUMENTS) == expected
