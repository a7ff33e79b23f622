"""The bundled model's network.

Each token and each bigram has an embedding. Residual BiLSTMs contextualize them, and each token
gets a pooling weight. Residual feed-forward blocks then transform the weighted sum. They run once
per text and not once per token, so their parameters cost the least time.
"""

from typing import Any

import msgspec
import numpy as np
from keras import layers, ops
from tokenizers import Tokenizer

from ..backend import gather_rows
from ..batches import PADDING_ID
from ..embedding_space import compute_unit_vector_scales
from .encoder import Encoder

ACTIVATION_LIMIT = 6.0  # a layer's inputs are clipped to this many standard deviations
HASH_MULTIPLIER = 7919  # a prime; a bigram's bucket is (first * HASH_MULTIPLIER + second) % count


class EncoderConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The sizes of the network. The manifest stores them under `provenance.sizes`."""

    dimensions: int = 256
    token_embedding_dim: int = msgspec.field(name="word_width", default=256)
    bigram_bucket_count: int = msgspec.field(name="pairs", default=131_071)
    bigram_embedding_dim: int = msgspec.field(name="pair_width", default=64)
    lstm_layer_count: int = msgspec.field(name="layers", default=2)
    lstm_units: int = msgspec.field(name="units", default=192)  # in each direction
    block_count: int = msgspec.field(name="blocks", default=2)
    block_units: int = msgspec.field(name="hidden", default=1536)

    @property
    def hidden_dim(self) -> int:
        """The width of the residual stream."""
        return self.token_embedding_dim + self.bigram_embedding_dim


class BidirectionalLSTM(layers.Layer):
    """A BiLSTM without a mask, since a masked LSTM cannot use cuDNN on every backend.

    Each text is reversed within its own length, so both directions read the padding last.
    """

    def __init__(self, units: int) -> None:
        super().__init__()
        self.directions = [layers.LSTM(units, return_sequences=True) for _ in range(2)]

    def build(self, inputs_shape: Any) -> None:
        """Create the weights of both directions for inputs of `inputs_shape`."""
        for lstm in self.directions:
            lstm.build(inputs_shape)

    def call(self, inputs: Any, reversal: Any) -> Any:
        """Return the states of both directions for `inputs`. `reversal` reverses each text."""
        forward, backward = self.directions
        backward_states = reversal @ backward(reversal @ inputs)
        return ops.concatenate([forward(inputs), backward_states], axis=-1)


class BiLSTMEncoder(Encoder):
    """Initialized as the mean of its token embeddings, so that rare tokens still contribute."""

    def __init__(self, tokenizer: Tokenizer, config: EncoderConfig) -> None:
        super().__init__(tokenizer)
        self.config, self.dimensions = config, config.dimensions
        self.int8_gain, self.distance_scale = compute_unit_vector_scales(config.dimensions)
        # An exported graph stores the weights by position: do not reorder these attributes.
        self.token_table = self.add_weight(
            (tokenizer.get_vocab_size(), config.token_embedding_dim), "zeros"
        )
        self.bigram_table = self.add_weight(
            (config.bigram_bucket_count, config.bigram_embedding_dim), "zeros"
        )
        self.lstms = [BidirectionalLSTM(config.lstm_units) for _ in range(config.lstm_layer_count)]
        self.lstm_projections = [
            layers.Dense(config.hidden_dim, kernel_initializer="zeros") for _ in self.lstms
        ]
        self.pooling = layers.Dense(1, "softplus", use_bias=False, kernel_initializer="zeros")
        self.up_projections = [
            layers.Dense(config.block_units, "relu6") for _ in range(config.block_count)
        ]
        self.down_projections = [
            layers.Dense(config.hidden_dim, kernel_initializer="zeros") for _ in self.up_projections
        ]
        self.head = layers.Dense(config.dimensions, kernel_initializer="identity")
        self.built = True
        self(np.zeros((1, 1), np.int32))  # creates the layers' weights

    def call(self, token_ids: Any) -> Any:
        """Return a unit vector for each row of `token_ids`."""
        mask = ops.cast(token_ids != PADDING_ID, "int32")
        hidden = self._embed_tokens(token_ids * mask)
        reversal = _build_reversal(mask)
        for lstm, projection in zip(self.lstms, self.lstm_projections, strict=True):
            hidden = hidden + projection(lstm(_clip_activations(_normalize_rms(hidden)), reversal))
        token_weights = self.pooling(_normalize_rms(hidden)) * ops.cast(mask[..., None], "float32")
        pooled = _normalize_rms(ops.sum(hidden * token_weights, axis=1))
        for up, down in zip(self.up_projections, self.down_projections, strict=True):
            pooled = _normalize_rms(pooled + down(up(_clip_activations(pooled))))
        return ops.normalize(self.head(_clip_activations(pooled)))

    def get_hidden_matrices(self) -> list[Any]:
        """Return the matrices between the embedding tables and the pooling and output layers."""
        hidden = [*self.lstms, *self.lstm_projections, *self.up_projections, *self.down_projections]
        return [weight for layer in hidden for weight in layer.weights if weight.ndim == 2]

    def transform_output(self, matrix: np.ndarray) -> None:
        """Fold `matrix` into the output layer, so that it is applied before the normalization."""
        for weight in self.head.weights:
            weight.assign(weight.numpy() @ matrix)

    def _embed_tokens(self, tokens: Any) -> Any:
        bucket_count = self.config.bigram_bucket_count
        previous = ops.pad(tokens, [[0, 0], [1, 0]])[:, :-1]
        # The inner modulo keeps the product within int32, since JAX has no int64 by default.
        buckets = (previous % bucket_count * HASH_MULTIPLIER + tokens) % bucket_count
        parts = [gather_rows(self.token_table, tokens), gather_rows(self.bigram_table, buckets)]
        return ops.concatenate(parts, axis=-1)


def _build_reversal(mask: Any) -> Any:
    """Return one [time, time] permutation matrix per row of `mask`, with zeros for the padding.

    Multiplying by it is faster than a gather, whose gradient is a scatter.
    """
    positions = ops.cumsum(ops.ones_like(mask), axis=1) - 1
    sources = ops.sum(mask, axis=1, keepdims=True) - 1 - positions
    return ops.cast(ops.equal(sources[:, :, None], positions[:, None, :]), "float32")


def _normalize_rms(values: Any) -> Any:
    return values * ops.rsqrt(ops.mean(ops.square(values), axis=-1, keepdims=True) + 1e-12)


def _clip_activations(values: Any) -> Any:
    return ops.clip(values, -ACTIVATION_LIMIT, ACTIVATION_LIMIT)
