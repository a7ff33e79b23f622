"""The base class of the networks: the shared branch of a Siamese network."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from tokenizers import Tokenizer

from ..backend import USES_XLA, trim_padding
from ..batches import FloatArray, TokenIds, batch_by_length, count_tokens
from ..tokenization import tokenize_for_student

INFERENCE_BATCH_SIZE = 128


class Encoder(keras.Model):
    """Maps right-padded token ids to embeddings."""

    dimensions: int
    int8_gain: float  # the export multiplies embeddings by this, to fill the range of int8
    distance_scale: float  # similarity = exp(-distance_scale * L1), before the gain

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.jit_compile = USES_XLA

    def tokenize(self, texts: Sequence[str]) -> TokenIds:
        """Return the token ids of `texts` exactly as serving computes them."""
        return tokenize_for_student(self.tokenizer, texts)

    def encode(self, token_ids: TokenIds, batch_size: int = INFERENCE_BATCH_SIZE) -> FloatArray:
        """Return the embeddings of `token_ids`, computed in batches of `batch_size` rows."""
        embeddings = np.empty((len(token_ids), self.dimensions), np.float32)
        for rows in batch_by_length(np.arange(len(token_ids)), count_tokens(token_ids), batch_size):
            embeddings[rows] = self.predict_on_batch(trim_padding(token_ids[rows]))
        return embeddings

    def compute_distances(self, left: Any, right: Any) -> Any:
        """Return the scaled L1 distance between corresponding rows of `left` and `right`."""
        return self.distance_scale * ops.sum(ops.abs(left - right), axis=-1)
