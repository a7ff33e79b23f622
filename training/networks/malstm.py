"""The Manhattan LSTM of Mueller and Thyagarajan (2016): one LSTM's last state, on word vectors."""

from typing import Any

import numpy as np
from keras import layers, ops
from tokenizers import Tokenizer

from ..backend import gather_rows
from ..batches import PADDING_ID, FloatArray
from .encoder import Encoder


class MaLSTMEncoder(Encoder):
    """`word_vectors` are the frozen first rows of the token table. The other rows are trained."""

    int8_gain, distance_scale = 127.0, 1.0

    def __init__(
        self, tokenizer: Tokenizer, word_vectors: FloatArray, units: int, **lstm_options: Any
    ) -> None:
        super().__init__(tokenizer)
        self.dimensions = units
        self.frozen_count, embedding_dim = word_vectors.shape
        trainable_count = tokenizer.get_vocab_size() - self.frozen_count
        self.token_table = self.add_weight((tokenizer.get_vocab_size(), embedding_dim), "zeros")
        self.token_table.assign(np.pad(word_vectors, [(0, trainable_count), (0, 0)]))
        self.lstm = layers.LSTM(units, return_sequences=True, **lstm_options)
        self.lstm.build((None, None, embedding_dim))
        self.built = True

    def call(self, token_ids: Any) -> Any:
        """Return the LSTM's state at the last token of each row of `token_ids`."""
        inputs = gather_rows(self.token_table, ops.maximum(token_ids, 0))
        is_frozen = token_ids[..., None] < self.frozen_count
        states = self.lstm(ops.where(is_frozen, ops.stop_gradient(inputs), inputs))
        mask = ops.cast(token_ids != PADDING_ID, "float32")
        is_last = mask - ops.pad(mask, [[0, 0], [0, 1]])[:, 1:]
        return ops.sum(states * is_last[..., None], axis=1)
