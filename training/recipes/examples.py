"""The examples of `tune`: texts, each with its entry and the text whose embedding is its target."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..data.augmentation import TextAugmenter, count_words, find_stop_words, split_words
from ..data.faq import TrainingData
from ..data.synonyms import SynonymMatcher

TEACHER_WORD_BUDGET = 170_000  # about what mpnet encodes in a minute on two fast cores
MAX_SYNTHETIC_PER_ENTRY = 40
REPEAT_COUNT = 4  # of each question and query, so that their embeddings come close to the teacher's
TYPO_FRACTION = 0.3  # of the examples, which also get a copy with typos
MAX_SUBSTITUTIONS, MAX_SUBSTITUTIONS_PER_TEXT = 10_000, 40
SYNONYM_TERM_REPEAT_COUNT = 8
# Weights of the loss that assigns a text to its entry. A sentence may be about another subject.
PARAPHRASE_WEIGHT, SENTENCE_WEIGHT, SYNTHETIC_WEIGHT = 0.4, 0.1, 0.05


class Example(NamedTuple):
    text: str
    entry_index: int
    entry_loss_weight: float  # 0 if the text has no entry
    target_text: str


def build_examples(
    data: TrainingData, synonyms: Sequence[list[str]], vocabulary: Sequence[str], seed: int
) -> list[Example]:
    """Return the examples for `data` and the groups of `synonyms`, generated with `seed`.

    The questions come first, in order, and the rest follow by importance. `vocabulary` supplies
    replacement words for synthetic texts.
    """
    rng = random.Random(seed)
    examples = [
        Example(text, index, PARAPHRASE_WEIGHT, text) for index, text in enumerate(data.questions)
    ]
    examples += [Example(text, 0, 0.0, text) for text in data.queries]
    examples *= REPEAT_COUNT
    examples += [Example(text, index, SENTENCE_WEIGHT, text) for text, index in data.sentences]
    examples += [Example(text, index, PARAPHRASE_WEIGHT, text) for text, index in data.paraphrases]

    real_texts = list(dict.fromkeys(example.text for example in examples))
    augmenter = TextAugmenter(find_stop_words(real_texts), seed)
    real_word_count = sum(map(count_words, real_texts))
    word_budget = max(TEACHER_WORD_BUDGET // 6, TEACHER_WORD_BUDGET - real_word_count)
    synthetic = _iter_synthetic_examples(data, real_texts, augmenter, vocabulary, rng)
    for example in islice(synthetic, MAX_SYNTHETIC_PER_ENTRY * len(data.questions)):
        word_budget -= count_words(example.text)
        if word_budget < 0:
            break
        examples.append(example)

    typo_examples = [
        example._replace(text=augmenter.add_typos(example.text))
        for example in rng.sample(examples, round(TYPO_FRACTION * len(examples)))
    ]
    return examples + typo_examples + _build_synonym_examples(examples, synonyms, rng)


def _iter_synthetic_examples(
    data: TrainingData,
    real_texts: list[str],
    augmenter: TextAugmenter,
    vocabulary: Sequence[str],
    rng: random.Random,
) -> Iterator[Example]:
    """Yield texts in the FAQ's vocabulary, without end."""
    sentences_by_entry: dict[int, list[str]] = {}
    for text, index in data.sentences:
        sentences_by_entry.setdefault(index, []).append(text)
    while True:
        index = rng.randrange(len(data.questions))
        question = data.questions[index]
        sentence = rng.choice(sentences_by_entry.get(index, [question]))
        sentence_words = split_words(sentence) or vocabulary
        text, weight = rng.choice(
            [
                (augmenter.drop_words(question), SYNTHETIC_WEIGHT),
                (augmenter.extract_keywords(f"{question} {sentence}"), SYNTHETIC_WEIGHT),
                (augmenter.replace_keyword(question, sentence_words), SYNTHETIC_WEIGHT),
                (augmenter.splice_texts(question, sentence), SYNTHETIC_WEIGHT),
                (augmenter.replace_keyword(question, vocabulary), 0.0),
                (augmenter.crop_text(rng.choice(real_texts)), 0.0),
            ]
        )
        yield Example(text, index, weight, text)


def _build_synonym_examples(
    examples: list[Example], synonyms: Sequence[list[str]], rng: random.Random
) -> list[Example]:
    """Return `examples` with a term substituted, and each term with its group's first as target."""
    if not synonyms:
        return []
    matcher = SynonymMatcher(synonyms)
    terms = [Example(term, 0, 0.0, group[0]) for group in synonyms for term in group]
    substitutions = (
        example._replace(text=text)
        for example in rng.sample(examples, len(examples))
        for text in islice(matcher.iter_substitutions(example.text), MAX_SUBSTITUTIONS_PER_TEXT)
    )
    repeated_terms = (terms * SYNONYM_TERM_REPEAT_COUNT)[:MAX_SUBSTITUTIONS]
    return repeated_terms + list(islice(substitutions, MAX_SUBSTITUTIONS))
