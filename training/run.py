"""The seed, the deadline and the checkpoints of one `esrerank train` run."""

import hashlib
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from esrerank import __version__

CHECKPOINTS_DIRECTORY = "checkpoints"


class TrainingRun(NamedTuple):
    seed: int
    checkpoint_directory: Path
    deadline: float  # by time.monotonic()

    def is_expired(self) -> bool:
        """Return whether the deadline has passed."""
        return time.monotonic() >= self.deadline

    def limit_time(self, fraction: float) -> "TrainingRun":
        """Return this run with only `fraction` of its remaining time."""
        now = time.monotonic()
        return self._replace(deadline=now + fraction * (self.deadline - now))

    def load_or_compute(
        self, name: str, compute: Callable[[], Sequence[np.ndarray]]
    ) -> Sequence[np.ndarray]:
        """Return the arrays of the checkpoint `name`, which `compute` creates if it is missing."""
        path = self.checkpoint_directory / f"{name}.npz"
        if path.exists():
            return load_arrays(path)
        arrays = compute()
        save_arrays(path, arrays)
        return arrays

    def remove_checkpoints(self) -> None:
        """Remove the checkpoints of this run and of interrupted ones, but no other file."""
        parent = self.checkpoint_directory.parent
        for directory in parent.glob("[0-9a-f]" * len(self.checkpoint_directory.name)):
            shutil.rmtree(directory)
        if not any(parent.iterdir()):
            parent.rmdir()


def create_checkpoint_directory(output_directory: Path, inputs: Any) -> Path:
    """Return a directory under `output_directory` that only a run with equal `inputs` shares."""
    serialized = msgspec.msgpack.encode([__version__, inputs], enc_hook=describe_source)
    digest = hashlib.sha256(serialized).hexdigest()[:16]
    directory = output_directory / CHECKPOINTS_DIRECTORY / digest
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def describe_source(source: str | Path) -> str:
    """Return the absolute path and modification time of `source`, or its name on a model hub."""
    path = Path(source)
    if not path.exists():
        return str(source)
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    modified_at = max((file.stat().st_mtime for file in files), default=0)
    return f"{path.resolve()} {modified_at}"


def save_arrays(path: Path, arrays: Sequence[np.ndarray]) -> None:
    """Write `arrays` to the .npz file `path` atomically, since a run can be killed at any time."""
    partial_path = path.with_suffix(".partial.npz")
    np.savez(partial_path, *arrays)
    partial_path.replace(path)


def load_arrays(path: Path) -> list[np.ndarray]:
    """Return the arrays that `save_arrays` wrote to `path`, in their order."""
    with np.load(path) as archive:
        return list(archive.values())
