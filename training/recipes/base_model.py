"""The model that `tune` and `distill --model` start from."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from tokenizers import Tokenizer

from esrerank.errors import InputError
from esrerank.model.encoder import Model
from esrerank.model.manifest import GRAPH, TOKENIZER

from ..data.training_texts import PROVENANCE_KEY
from ..export import read_weights
from ..model_directory import TEACHER_PROJECTION_FILE, ModelFiles
from ..networks.bilstm import BiLSTMEncoder, EncoderConfig


class BaseModel(NamedTuple):
    encoder: BiLSTMEncoder  # training changes it in place
    stored: ModelFiles  # as they were read

    def get_inherited_provenance(self) -> dict[str, Any]:
        """Return the provenance that a model trained from this one must carry."""
        manifest = self.stored.manifest
        filters = manifest.provenance.get(PROVENANCE_KEY)
        return {"from": manifest.fingerprint} | ({PROVENANCE_KEY: filters} if filters else {})


def load_base_model(directory: Path) -> BaseModel:
    """Load the model in `directory` for further training. Raise InputError if it cannot be."""
    manifest = Model(directory).manifest
    sizes = manifest.provenance.get("sizes")
    if sizes is None or not (directory / TEACHER_PROJECTION_FILE).is_file():
        raise InputError(
            f"the model in {directory} cannot be tuned: "
            "--model must be the bundled model, or one that `distill` or `tune` made"
        )
    # A tuned copy of that network can have a format 2 manifest, so `format` does not identify it.
    if "layers" not in sizes:
        raise InputError(
            f"the model in {directory} has the network of format 1, which still serves but cannot "
            "be tuned: omit --model to tune again from the bundled model, which is the better start"
        )
    names = (GRAPH, TOKENIZER, TEACHER_PROJECTION_FILE)
    files = {name: (directory / name).read_bytes() for name in names}
    config = msgspec.convert(sizes, EncoderConfig)
    encoder = BiLSTMEncoder(Tokenizer.from_buffer(files[TOKENIZER]), config)
    encoder.set_weights(read_weights(files[GRAPH], len(encoder.weights)))
    return BaseModel(encoder, ModelFiles(manifest, files))
