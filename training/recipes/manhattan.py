"""The two published recipes for a Manhattan LSTM: `classic` and `paper`."""

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from nltk.tokenize import NLTKWordTokenizer
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from esrerank.errors import InputError

from ..batches import FloatArray
from ..curves import LearningCurve
from ..data.pairs import PairSet
from ..data.vectors import read_vectors
from ..export import export_model
from ..loop import run_training_task
from ..model_directory import ModelFiles
from ..networks.malstm import MaLSTMEncoder
from ..optimizers import combine_optimizers
from ..run import TrainingRun
from .pairwise import build_pair_task, compute_manhattan_loss

COMMON_WORD_COUNT = 100_000  # vectors that are kept, in addition to those of the pairs' words
MIN_TRAINABLE_WORD_FREQUENCY = 3  # of a word that has no pretrained vector
UNKNOWN_TOKEN = "[UNK]"
# NLTK's Treebank rules as one pattern, so that serving does not need NLTK.
TREEBANK_PATTERN = (
    r"\w+?(?=n't\b)|n't\b|'(?:s|m|d|ll|re|ve)\b|\bcan(?=not\b)|\.{2,}|--"
    r"|\w+(?:(?:[-./+=]|[,:](?=\d)|'(?!(?:s|m|d|ll|re|ve)\b))\w+)*\+*|\S"
)
SYNONYM_COPY_COUNT = 2
MIN_REPLACED_WORD_LENGTH = 3  # in WordNet, "a" is a vitamin and "in" is an inch
INITIALIZER_STD, FORGET_BIAS = 0.05, 2.5
SGD_LEARNING_RATE, MAX_GRADIENT_NORM = 0.5, 1.25
EARLY_STOPPING_EPOCHS = 3


class Hyperparameters(NamedTuple):
    """The fields are options of `train`, and keys of the manifest's provenance."""

    units: int
    batch: int
    epochs: int

    def apply_overrides(self, overrides: Mapping[str, int | None]) -> "Hyperparameters":
        """Return a copy with those values of `overrides` that are not None."""
        return self._replace(**{name: value for name, value in overrides.items() if value})


CLASSIC_DEFAULTS = Hyperparameters(units=32, batch=64, epochs=10)
PAPER_DEFAULTS = Hyperparameters(units=50, batch=32, epochs=25)


def train_classic(
    run: TrainingRun, pair_sets: Sequence[PairSet], vectors_path: Path, **overrides: int | None
) -> tuple[ModelFiles, list[LearningCurve]]:
    """Train with SGD on `pair_sets`, over the word vectors in `vectors_path`.

    `overrides` replace fields of CLASSIC_DEFAULTS.
    """
    parameters = CLASSIC_DEFAULTS.apply_overrides(overrides)
    encoder = MaLSTMEncoder(*_build_vocabulary(pair_sets, vectors_path), parameters.units)
    return _train_on_pair_sets(run, encoder, pair_sets, parameters, _create_sgd)


def train_paper(
    run: TrainingRun,
    pair_sets: Sequence[PairSet],
    vectors_path: Path,
    synonyms: Mapping[str, list[str]],
    **overrides: int | None,
) -> tuple[ModelFiles, list[LearningCurve]]:
    """Train as Mueller and Thyagarajan (2016) on `pair_sets`, over the vectors in `vectors_path`.

    The first set is augmented with `synonyms`. `overrides` replace fields of PAPER_DEFAULTS.
    """
    parameters = PAPER_DEFAULTS.apply_overrides(overrides)
    tokenizer, word_vectors = _build_vocabulary(pair_sets, vectors_path)
    encoder = MaLSTMEncoder(
        tokenizer,
        word_vectors,
        parameters.units,
        kernel_initializer=keras.initializers.RandomNormal(stddev=INITIALIZER_STD),
        recurrent_initializer=keras.initializers.RandomNormal(stddev=INITIALIZER_STD),
    )
    encoder.lstm.cell.bias.assign(np.repeat([0, FORGET_BIAS, 0, 0], parameters.units))
    pretrained = {word for word, row in tokenizer.get_vocab().items() if row < len(word_vectors)}
    pair_sets = [_augment_pairs(pair_sets[0], synonyms, pretrained, run.seed), *pair_sets[1:]]
    return _train_on_pair_sets(run, encoder, pair_sets, parameters, _create_adadelta)


def build_treebank_tokenizer(vocabulary: dict[str, int]) -> Tokenizer:
    """Return a tokenizer that splits words as NLTK does, with the token ids in `vocabulary`."""
    tokenizer = Tokenizer(models.WordLevel(vocabulary, UNKNOWN_TOKEN))
    tokenizer.add_special_tokens([UNKNOWN_TOKEN])
    apostrophes = normalizers.Replace("\u2019", "'")
    tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), apostrophes])
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(TREEBANK_PATTERN), "isolated")
    return tokenizer


def _create_sgd() -> Any:
    return keras.optimizers.SGD(SGD_LEARNING_RATE)


def _create_adadelta() -> Any:
    # Adadelta as published has no learning rate, which is 1 here. Keras's default is 0.001.
    return keras.optimizers.Adadelta(1.0, rho=0.95, epsilon=1e-6, clipnorm=MAX_GRADIENT_NORM)


def _train_on_pair_sets(
    run: TrainingRun,
    encoder: MaLSTMEncoder,
    pair_sets: Sequence[PairSet],
    parameters: Hyperparameters,
    create_optimizer: Callable[[], Any],
) -> tuple[ModelFiles, list[LearningCurve]]:
    curves = []
    for number, pairs in enumerate(pair_sets, 1):
        task = build_pair_task(
            encoder,
            pairs,
            compute_manhattan_loss,
            name=f"{number}-{pairs.name}",
            epochs=parameters.epochs,
            batch_size=parameters.batch,
            # Plain SGD updates only the table rows that occur in a batch.
            optimizer=combine_optimizers(
                create_optimizer(), (_create_sgd(), [encoder.token_table])
            ),
            linear_schedule=False,
            early_stopping_epochs=EARLY_STOPPING_EPOCHS,
        )
        curves.append(run_training_task(task, run))
    if not any(curve.best_epoch for curve in curves):
        raise InputError("no epoch improved the score on the held-out pairs: nothing written")
    provenance = {"pairs": sum(len(pairs.training) for pairs in pair_sets), **parameters._asdict()}
    return export_model(encoder, provenance=provenance), curves


def _build_vocabulary(pair_sets: Sequence[PairSet], path: Path) -> tuple[Tokenizer, FloatArray]:
    """The words with pretrained vectors come first, and then the pairs' other frequent words."""
    tokenize = NLTKWordTokenizer().tokenize
    all_pairs = [pair for pairs in pair_sets for pair in pairs.training]
    texts = {text for pair in all_pairs for text in (pair.first, pair.second)}
    counts = Counter(word for text in texts for word in tokenize(text.lower()))
    vectors = read_vectors(path, lambda rank, word: rank < COMMON_WORD_COUNT or word in counts)
    trainable_words = sorted(
        word
        for word, count in counts.items()
        if count >= MIN_TRAINABLE_WORD_FREQUENCY and word not in vectors
    )
    words = dict.fromkeys([*vectors, *trainable_words, UNKNOWN_TOKEN])
    tokenizer = build_treebank_tokenizer({word: row for row, word in enumerate(words)})
    return tokenizer, np.array(list(vectors.values()))


def _augment_pairs(
    pairs: PairSet, synonyms: Mapping[str, list[str]], vocabulary: set[str], seed: int
) -> PairSet:
    """Add copies of the training pairs, each text with one word replaced by a synonym."""
    rng = random.Random(seed)

    def replace_word(text: str) -> str:
        words = text.lower().split()
        replacements = [
            (index, synonym)
            for index, word in enumerate(words)
            for synonym in synonyms.get(word, ())
            if synonym in vocabulary and len(word) >= MIN_REPLACED_WORD_LENGTH
        ]
        if replacements:
            index, synonym = rng.choice(replacements)
            words[index] = synonym
        return " ".join(words)

    copies = [
        pair._replace(first=replace_word(pair.first), second=replace_word(pair.second))
        for pair in pairs.training * SYNONYM_COPY_COUNT
    ]
    return pairs._replace(training=pairs.training + copies)
