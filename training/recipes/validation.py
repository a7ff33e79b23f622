"""The validation of `tune`: held-out texts must find their entries, ranked as in a search."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from esrerank.indexer.corpus import Entry
from esrerank.indexer.documents import encode_entries
from esrerank.model import codec
from esrerank.model.encoder import Model
from esrerank.model.manifest import Manifest
from esrerank.ranking.distance import Scorer
from esrerank.ranking.rank import Ranking, rank
from esrerank.ranking.ranker import Ranker

from ..data.augmentation import TextAugmenter, find_stop_words
from ..data.faq import MAX_VALIDATION_SIZE, LabeledText, TrainingData
from ..data.synonyms import SynonymMatcher
from ..ranker.confidence import recalibrate_confidence

MIN_PARAPHRASE_COUNT = 50  # with fewer held out, the score would be mostly noise
MRR_TOLERANCE = 0.01  # about the standard error of the MRR of a validation set
MAX_INDEXED_PARAPHRASES = 2000  # they are encoded again after every epoch
WINDOW_SIZE = 20


class ValidationSet(NamedTuple):
    entries: list[Entry]  # without answers, since some queries are taken from those
    queries: list[LabeledText]
    real_query_count: int  # the first queries are users' paraphrases, and the rest are synthetic

    @property
    def metric_name(self) -> str:
        """The name of the score, as `train --json` prints it."""
        kinds = ["duplicates"] if self.real_query_count else []
        if len(self.queries) > self.real_query_count:
            kinds.append("made-up searches")
        return f"MRR of {' and '.join(kinds)}"

    def compute_mrr(self, model: Model) -> float:
        """Return the mean reciprocal rank of the queries' entries with `model`."""
        results = self._rank_queries(model, [(query, False) for query in self.queries])
        return sum(1 / position for _, position in results if position) / len(self.queries)

    def calibrate_confidence(self, model: Model) -> Manifest:
        """Return the manifest of `model`, with its confidence refitted on the real queries.

        Every second query is also ranked without its entry, as if the FAQ had no answer.
        """
        if not self.real_query_count or len(self.entries) < 3:
            return model.manifest
        real_queries = self.queries[: self.real_query_count]
        cases = [(query, False) for query in real_queries]
        cases += [(query, True) for query in real_queries[::2]]
        rankings, positions = zip(*self._rank_queries(model, cases), strict=True)
        is_correct = [position == 1 for position in positions]
        return recalibrate_confidence(model.manifest, rankings, is_correct)

    def _rank_queries(
        self, model: Model, cases: list[tuple[LabeledText, bool]]
    ) -> Iterator[tuple[Ranking, int | None]]:
        """For each query and `hide_entry` flag, yield the ranking and its entry's 1-based rank."""
        ranker = Ranker(model, Scorer("cpu"))
        stored = [codec.decode_base64(value) for value in encode_entries(self.entries, model)]
        vectors, owners, *_ = codec.extract_vectors(stored, model.manifest.dimensions)
        for (text, entry_index), hide_entry in cases:
            query = ranker.encode_query(text, searches_other_fields=False)
            distances = ranker.scorer.compute_l1(query.vectors, vectors).min(axis=0, initial=2**30)
            nearest = dict.fromkeys(owners[distances.argsort()].tolist())
            if hide_entry:
                nearest.pop(entry_index, None)
            window = list(islice(nearest, WINDOW_SIZE))
            ranking = rank(query, ranker.create_candidates([stored[index] for index in window]))
            ranked = [window[index] for index in ranking.order]
            yield ranking, ranked.index(entry_index) + 1 if entry_index in ranked else None


def build_validation_set(
    data: TrainingData,
    paraphrases: list[LabeledText],
    sentences: list[LabeledText],
    synonyms: Sequence[list[str]],
    seed: int,
) -> ValidationSet:
    """Return a validation set from the `paraphrases` and `sentences` that were held out of `data`.

    Synthetic queries, generated with `seed`, stand in for too few paraphrases and test `synonyms`.
    """
    rng = random.Random(f"validation {seed}")
    queries = list(paraphrases)
    real_query_count = len(paraphrases) if len(paraphrases) >= MIN_PARAPHRASE_COUNT else 0
    if not real_query_count:
        augmenter = TextAugmenter(find_stop_words(data.questions), rng.getrandbits(32))
        queries += sentences
        for index in rng.choices(range(len(data.questions)), k=MAX_VALIDATION_SIZE // 2):
            fragment = augmenter.crop_text(data.questions[index])
            queries.append(LabeledText(augmenter.misspell_word(fragment), index))
    matcher = SynonymMatcher(synonyms)
    substitutions = [
        LabeledText(variant, index)
        for text, index in queries
        for variant in islice(matcher.iter_substitutions(text), 2)
    ]
    queries += rng.sample(substitutions, min(len(substitutions), len(queries) // 2))
    entries = [Entry("", question, "", b"{}", "", [], []) for question in data.questions]
    for text, index in data.paraphrases[:MAX_INDEXED_PARAPHRASES]:
        entries[index].paraphrases.append(text)
    return ValidationSet(entries, queries, real_query_count)
