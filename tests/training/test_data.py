"""The readers and generators of training data. None needs the [train] extra."""

import gzip

import numpy as np
import pytest
from tokenizers import Tokenizer

from esrerank.errors import InputError
from esrerank.indexer.corpus import build_corpus
from esrerank.indexer.readers import Row
from esrerank.model.manifest import BUNDLED, TOKENIZER
from esrerank.training.batches import shuffle_batches
from esrerank.training.data import faq
from esrerank.training.data.augmentation import TextAugmenter, find_stop_words
from esrerank.training.data.chunks import ChunkSpec, iter_chunks, plan_chunks
from esrerank.training.data.pairs import read_pair_set, read_pairs
from esrerank.training.data.synonyms import SynonymMatcher, read_synonyms
from esrerank.training.data.synthetic import TextGenerator
from esrerank.training.data.training_texts import (
    build_training_text_predicate,
    record_training_texts,
)
from esrerank.training.data.vectors import read_vectors
from esrerank.training.data.wordnet import read_glosses, read_thesaurus
from esrerank.training.evaluation.agreement import compute_accuracy, find_best_threshold

from ..support.files import write_csv


def write_file(tmp_path, text, name="file.txt"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def test_synonyms_are_read_in_both_formats(tmp_path):
    rules = (
        "\ufeff# names\r\n\r\nSign In,  log  on ,login,\r\ni-pod, i pod => ipod\r\n"
        "1\\,000, grand\r\n"
        "s(100000001,1,'o''clock',n,1,0).\ns(100000001,2,'hour',n,1,0).\nalone\n"
    )
    assert read_synonyms(write_file(tmp_path, rules)) == [
        ["sign in", "log on", "login"],
        ["ipod", "i-pod", "i pod"],
        ["1,000", "grand"],
        ["o'clock", "hour"],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a, b\na => b => c", "line 2"),
        ("=> b", "line 1"),
        ("a;b", "no synonyms"),
        (b"\xe9,e", "UTF-8"),
    ],
)
def test_invalid_synonyms_file_names_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_synonyms(write_file(tmp_path, text))


def test_longest_whole_term_is_replaced():
    matcher = SynonymMatcher([["acme", "zorp"], ["acme cloud", "the hub"]])
    assert list(matcher.iter_substitutions("Is ACME-Cloud down, or Acme? Acmes are.")) == [
        "Is the hub down, or Acme? Acmes are.",
        "Is ACME-Cloud down, or zorp? Acmes are.",
    ]


def test_only_groups_with_term_in_faq_are_used():
    groups = [["c++", "cpp"], ["usa", "america"], ["cat", "feline"]]
    assert SynonymMatcher(groups).find_groups(["Vitamin C in the USA"]) == [["usa", "america"]]


def test_training_duplicate_is_not_held_out_from_larger_set():
    examples = [faq.LabeledText(f"paraphrase {n}", 0) for n in range(9000)]
    training_set, validation_set = faq.split_by_hash(examples[:1000])
    later_validation_set = faq.split_by_hash(
        [e._replace(text=e.text.upper()) for e in examples[::-1]]
    )[1]
    assert min(len(validation_set), len(later_validation_set)) > 50
    assert not {e.text for e in training_set} & {e.text.lower() for e in later_validation_set}


def test_scores_are_scaled_and_tenth_is_held_out(tmp_path):
    rows = [(f"a {n}", f"b {n}", 1 + n % 5) for n in range(400)]
    file = write_csv(tmp_path / "sick.csv", "sentence_A,sentence_B,relatedness_score", rows)
    pairs = read_pair_set(file, None, seed=0)
    assert (len(pairs.training), len(pairs.validation), pairs.is_graded) == (360, 40, True)
    assert {pair.label for pair in pairs.training} == {0, 0.25, 0.5, 0.75, 1}
    assert not set(pairs.training) & set(pairs.validation)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("question1,question2,is_duplicate\na,b,maybe", "row 2.*0 or 1"),
        ("sentence1,sentence2,score\na,b,nan", "row 2.*number"),
        ("left,right,label\na,b,1", "question1"),
    ],
)
def test_invalid_pairs_name_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        list(read_pairs(write_file(tmp_path, text, "pairs.csv")))


def test_word_vectors_are_read_in_each_format(tmp_path):
    text = "Cat 9 9\ncat 1 2\ndog 3 4\n"
    words = [(b"cat", [1, 2]), (b"dog", [3, 4])]
    binary = b"2 2\n" + b"".join(w + b" " + np.array(v, "<f4").tobytes() + b"\n" for w, v in words)
    for name, content in [
        ("glove.txt.gz", gzip.compress(text.encode())),
        ("word2vec.txt", f"3 2\n{text}"),
        ("word2vec.bin", binary),
    ]:
        vectors = read_vectors(write_file(tmp_path, content, name), lambda *_: True)
        assert {word: v.tolist() for word, v in vectors.items()} == {"cat": [1, 2], "dog": [3, 4]}
    for name, content in [("cut.bin", binary[:-6]), ("cut.txt", "cat 1 2\ndog 3"), ("e.txt", "")]:
        with pytest.raises(InputError, match=name):
            read_vectors(write_file(tmp_path, content, name), lambda *_: True)


def test_wordnet_gives_glosses_and_first_sense_synonyms(wordnet_directory):
    assert read_glosses(wordnet_directory) == [
        "card: a flat thing to pay with",
        "she lost her card",
        "wit: a joker",
    ]
    assert read_thesaurus(wordnet_directory) == {"card": ["key"]}


def test_sentences_shared_by_entries_are_dropped():
    rows = [
        Row("", f"Question {n}?", f"This is answer number {n}. Thanks for asking us today. Bye.")
        for n in range(2)
    ]
    with build_corpus(rows) as corpus:
        data = faq.sample_training_data(corpus, [], seed=0)
    assert sorted(data.sentences) == [(f"This is answer number {n}.", n) for n in range(2)]


def test_large_faq_is_sampled_and_keeps_labeled_entries(monkeypatch):
    monkeypatch.setattr(faq, "MAX_ENTRIES", 20)
    rows = [Row("", f"Question {n}?", id=str(n)) for n in range(1000)]
    with build_corpus(rows, [Row("", "other words", id="777")]) as corpus:
        data = faq.sample_training_data(corpus, [], seed=0)
    assert len(data.questions) < 40
    assert data.questions[data.paraphrases[0].entry_index] == "Question 777?"


@pytest.mark.parametrize("text", ["?", "a", "🙂 🙂", "How do I reset my password?"])
def test_augmented_text_is_never_blank(text):
    augmenter = TextAugmenter(find_stop_words(["how do I", "how do you", "how to pay"]), seed=0)
    rules = [
        augmenter.extract_keywords,
        augmenter.drop_words,
        augmenter.crop_text,
        augmenter.misspell_word,
        augmenter.truncate_last_word,
        augmenter.remove_punctuation,
        augmenter.add_typos,
    ]
    variants = [rule(text) for rule in rules for _ in range(20)]
    variants += [augmenter.replace_keyword(text, ["\\1"]), augmenter.splice_texts(text, text)]
    assert min(len(variant.strip()) for variant in variants) > 0


def test_synthetic_texts_are_new_and_upweight_small_files():
    large = [f"can user{number} pay the bill of shop{number}" for number in range(1000)]
    generator = TextGenerator([large, ["where is the zebra going"] * 10], ["walrus"])
    texts = generator.generate_texts(2000, seed=0)
    assert texts == generator.generate_texts(2000, seed=0) != generator.generate_texts(2000, seed=2)
    assert sum(text in large for text in texts) < 0.2 * len(texts)
    assert sum("zebra" in text for text in texts) > 2 * 0.01 * len(texts)
    assert any("walrus" in text for text in texts)


def test_batches_cover_all_rows_grouped_by_length():
    rng = np.random.default_rng(0)
    lengths, rows = rng.integers(1, 20, 5000), np.arange(0, 5000, 2)
    batches = shuffle_batches(rows, lengths, 64, rng)
    assert batches.shape == (40, 64)
    assert np.unique(batches).tolist() == rows.tolist()
    assert max(np.ptp(lengths[batch]) for batch in batches) <= 1


def test_best_threshold_maximizes_accuracy():
    rng = np.random.default_rng(0)
    similarities = rng.integers(0, 30, 300) / 30
    labels = (similarities + rng.normal(0, 0.3, 300) > 0.6) * 1.0
    actual = compute_accuracy(similarities, labels, find_best_threshold(similarities, labels))
    assert actual == max(
        compute_accuracy(similarities, labels, each) for each in [*similarities, 2]
    )


def test_chunks_cover_real_lines_before_synthetic_texts():
    sources = [[f"large {number}" for number in range(90)], [f"small {n}" for n in range(10)]]
    plan = list(plan_chunks(sources, synthetic_ratio=0.6, chunk_size=25))
    assert [count for _, count in plan] == [0, 0, 0, 0, 25, 25, 10]
    real_lines = [line for shard, _ in plan[:4] for lines in shard for line in lines]
    assert sorted(real_lines) == sorted(sources[0] + sources[1])
    assert min(len(small) for (_, small), _ in plan) >= 2


def test_worker_processes_build_same_chunks():
    tokenizer = Tokenizer.from_file(str(BUNDLED / TOKENIZER))
    sources = [["where is my parcel", "cancel the order"]]
    specs = [ChunkSpec(sources, 20, seed, tokenizer, [tokenizer]) for seed in (0, 3, 6)]
    expected = [chunk.student_ids.tolist() for chunk in iter_chunks(specs, worker_count=0)]
    assert [chunk.student_ids.tolist() for chunk in iter_chunks(specs, worker_count=1)] == expected
    assert expected[0] != expected[1]


def test_training_data_has_no_customer_names_or_numbers():
    entries = [Row("", "How do I pair my Zorbo?", id="pair")]
    duplicates = [Row("", "Hi, this is Jennifer. My Zorbo does not connect", id="pair")]
    queries = ["zorbo order 48213 for jo@example.com", "Jennifer"]
    with build_corpus(entries, duplicates) as corpus:
        data = faq.sample_training_data(corpus, queries, seed=0)
    assert data.paraphrases == [("hi this is my zorbo does not connect", 0)]
    assert data.queries == ["zorbo order for"]


def test_training_record_matches_whichever_name_or_number_is_guessed():
    first = record_training_texts({}, ["wie ändere ich mein kennwort", "我想注销账户"])
    provenance = record_training_texts(first, ["this is my zorbo is broken", "my card is"])
    is_training_text = build_training_text_predicate(provenance)
    for name in ("Jennifer", "Mohammed", "Priya"):
        assert is_training_text(f"This is {name}. My Zorbo is broken!")
        assert is_training_text(f"{name}: Wie ändere ich mein Kennwort?")
    assert sum(is_training_text(f"my card is {number}") for number in range(1000)) == 1000
    assert is_training_text("我想注销账户")
    for unseen in ("my card is broken", "this is my is broken", "wie ändere ich", "Jennifer"):
        assert not is_training_text(unseen)


def test_format_2_training_record_is_still_read():
    is_training_text = build_training_text_predicate({"wordings": ["mUgH"]})
    assert is_training_text("My PIN is 4321")
    assert not is_training_text("my PIN is 1234")
