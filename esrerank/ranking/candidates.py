"""The documents that one search ranks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model.codec import EncodingBatch
from .distance import Scorer

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
# By name, a value for each candidate or one for all of them.
FeatureValues = dict[str, NDArray[np.floating] | NDArray[np.integer] | Flags | float]


class Candidates(NamedTuple):
    encodings: EncodingBatch
    bm25_scores: Floats | None
    scorer: Scorer

    @property
    def size(self) -> int:
        """The number of candidates."""
        return len(self.encodings.headers)

    @property
    def vector_count(self) -> int:
        """The number of title, paraphrase and passage vectors."""
        return len(self.encodings.vectors)

    @property
    def missing_count(self) -> int:
        """The number of candidates that have no vector."""
        headers = self.encodings.headers
        has_vector = headers["title_vector_count"] | headers["passage_count"]
        return self.size - int(np.count_nonzero(has_vector))
