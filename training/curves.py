"""Training loss and validation score, by epoch."""

import io
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


class LearningCurve(NamedTuple):
    task_name: str
    metric_name: str
    losses: list[float]
    scores: list[float]  # on the validation set; index 0 is before the first epoch
    tolerance: float = 0.0  # among scores this close to the maximum, the last epoch is selected

    @property
    def best_epoch(self) -> int:
        """The epoch whose weights are kept, or 0 if none improved on the initial score."""
        min_score = max(self.scores) - self.tolerance
        epochs = [
            epoch
            for epoch, score in enumerate(self.scores)
            if score >= min_score and score > self.scores[0]
        ]
        if not epochs:
            return 0
        return epochs[-1] if self.tolerance else epochs[0]

    @property
    def best_score(self) -> float:
        """The validation score after `best_epoch`."""
        return self.scores[self.best_epoch]


def plot_curves(curves: Sequence[LearningCurve]) -> bytes:
    """Return a PNG with one row of plots for each of `curves`."""
    figure = Figure(figsize=(9, 3 * len(curves)), layout="constrained")
    rows = figure.subplots(len(curves), 2, squeeze=False)
    for curve, (loss_axes, score_axes) in zip(curves, rows, strict=True):
        loss_axes.plot(range(1, len(curve.scores)), curve.losses, marker=".")
        loss_axes.set_title(f"{curve.task_name}: training loss")
        score_axes.plot(curve.scores, marker=".")
        score_axes.plot(curve.best_epoch, curve.best_score, "o", label="kept")
        score_axes.set_title(f"held-out {curve.metric_name}")
        score_axes.legend()
        for axes in (loss_axes, score_axes):
            axes.set_xlabel("epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=80)
    return png.getvalue()
