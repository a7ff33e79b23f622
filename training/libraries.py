"""Checks and environment settings that must precede the slow imports of the [train] extra."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from esrerank.errors import EsrerankError, InputError, format_install_command

from .model_directory import prepare_output_directory

BACKENDS = ("tensorflow", "jax", "torch")
TEACHER_LIBRARIES = ("torch", "sentence_transformers")
DEFAULT_ENVIRONMENT = {
    "KERAS_BACKEND": BACKENDS[0],
    # By default these backends reserve the GPU's memory, which the teacher needs too.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def get_keras_backend() -> str:
    """Return the backend that KERAS_BACKEND selects. Raise InputError if it is unusable."""
    backend = os.environ.get("KERAS_BACKEND") or BACKENDS[0]
    if backend not in BACKENDS:
        raise InputError(f"KERAS_BACKEND must be one of {', '.join(BACKENDS)}, got {backend!r}")
    if backend == "jax" and find_spec(backend) is None:  # the [train] extra has the other two
        raise EsrerankError("KERAS_BACKEND=jax needs JAX: run pip install jax")
    return backend


@contextmanager
def prepare_training(output_directory: Path, libraries: Sequence[str]) -> Iterator[None]:
    """Wrap a job that imports the modules `libraries` and writes a model to `output_directory`."""
    if missing := [name for name in libraries if find_spec(name) is None]:
        raise EsrerankError(f"this needs {missing[0]}: run {format_install_command('train')}")
    prepare_output_directory(output_directory)
    for name, value in DEFAULT_ENVIRONMENT.items():
        os.environ[name] = os.environ.get(name) or value
    # ONNX Runtime's quantizer logs advice through the root logger.
    logging.getLogger().addFilter(lambda record: record.levelno > logging.WARNING)
    try:
        yield
    except OSError as error:
        path = error.filename or output_directory
        raise InputError(f"cannot write {path}: {error.strerror}") from error
