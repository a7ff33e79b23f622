"""Writing a model directory."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from esrerank.errors import InputError
from esrerank.model.manifest import (
    FORMAT,
    GRAPH,
    MANIFEST,
    TOKENIZER,
    Manifest,
    compute_fingerprint,
)

TEACHER_PROJECTION_FILE, CURVES_FILE = "translation.npy", "curves.png"


class ModelFiles(NamedTuple):
    """The contents of a model directory."""

    manifest: Manifest
    files: Mapping[str, bytes]  # by file name, without the manifest

    def add_file(self, name: str, content: bytes) -> "ModelFiles":
        """Return a copy that also has `content` under the file name `name`."""
        return self._replace(files={**self.files, name: content})


def prepare_output_directory(directory: Path) -> None:
    """Create `directory`. Raise InputError if a model would overwrite another program's files."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from error
    existing = [name for name in (MANIFEST, TOKENIZER, GRAPH) if (directory / name).exists()]
    if not existing:
        return
    try:
        msgspec.json.decode((directory / MANIFEST).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError):
        raise InputError(
            f"cannot write to {directory}: its {existing[0]} does not belong to an esrerank model"
        ) from None


def build_model_files(graph: bytes, tokenizer: bytes, **fields: Any) -> ModelFiles:
    """Return a model with the ONNX `graph`, the `tokenizer` JSON, and a manifest of `fields`."""
    fingerprint = compute_fingerprint(
        graph, tokenizer, fields["max_tokens"], fields.get("prefixes")
    )
    manifest = Manifest(format=FORMAT, fingerprint=fingerprint, **fields)
    return ModelFiles(manifest, {GRAPH: graph, TOKENIZER: tokenizer})


def write_model_directory(directory: Path, model: ModelFiles) -> None:
    """Write `model` into `directory`.

    All files are written before any is replaced, so a full disk leaves the previous model intact.
    """
    manifest_json = msgspec.json.format(msgspec.json.encode(model.manifest)) + b"\n"
    files = {**model.files, MANIFEST: manifest_json}
    with tempfile.TemporaryDirectory(dir=directory) as staging_directory:
        for name, content in files.items():
            Path(staging_directory, name).write_bytes(content)
        for name in files:
            Path(staging_directory, name).replace(directory / name)
