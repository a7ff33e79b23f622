"""Optimizers for a network that is mostly embedding tables, of which a batch uses few rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from .backend import select_gradient_rows
from .networks.bilstm import BiLSTMEncoder

ACCUMULATOR_DECAY = 0.999
# Relative to the token table. A bigram occurs less often than a token, and so overfits sooner.
BIGRAM_LR_RATIO = 1 / 3


class LearningRates(NamedTuple):
    dense: float
    embedding: float
    muon: float = 0.0  # for the hidden matrices; 0 leaves them to AdamW


class RowAdagrad(keras.optimizers.Optimizer):
    """Adagrad with one slowly decaying accumulator per row. Adam would rewrite every row."""

    def build(self, tables: Sequence[Any]) -> None:
        """Create the accumulators of `tables`."""
        super().build(tables)
        self._accumulators = [self.add_variable((table.shape[0], 1)) for table in tables]

    def update_step(self, gradient: Any, table: Any, learning_rate: Any) -> None:
        """Apply `gradient` at `learning_rate` to the rows of `table` where it is not zero."""
        accumulator = self._accumulators[self._get_variable_index(table)]
        row_gradients, read_rows, as_update = select_gradient_rows(gradient)
        mean_squares = ops.mean(ops.square(row_gradients), axis=1, keepdims=True)
        decay = ops.where(mean_squares > 0, ACCUMULATOR_DECAY, 1.0)
        sums = decay * read_rows(accumulator) + mean_squares
        step_sizes = ops.multiply(learning_rate, ops.rsqrt(sums + 1e-16))
        self.assign(accumulator, as_update(sums))
        self.assign_sub(table, as_update(row_gradients * step_sizes))


def combine_optimizers(default: Any, *overrides: tuple[Any, Sequence[Any]]) -> Any:
    """Return a MultiOptimizer of `overrides`, as (optimizer, variables), and `default`."""
    by_id = {
        id(variable): optimizer for optimizer, variables in overrides for variable in variables
    }
    return keras.optimizers.MultiOptimizer(lambda variable: by_id.get(id(variable), default))


def build_bilstm_optimizer(encoder: BiLSTMEncoder, rates: LearningRates) -> Any:
    """Return the optimizer of `encoder`, with the peak learning rates `rates`."""
    adamw = keras.optimizers.AdamW(rates.dense, weight_decay=0.02, beta_2=0.98, epsilon=1e-9)
    muon = keras.optimizers.Muon(
        rates.muon, weight_decay=0.08, momentum=0.9, ns_steps=4, exclude_embeddings=False
    )
    return combine_optimizers(
        adamw,
        (RowAdagrad(rates.embedding), [encoder.token_table]),
        (RowAdagrad(rates.embedding * BIGRAM_LR_RATIO), [encoder.bigram_table]),
        (muon, encoder.get_hidden_matrices() if rates.muon else []),
    )
