"""Re-rank Elasticsearch Q&A searches with a Siamese LSTM."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import EsrerankError
from .lazy import make_lazy_getattr

if TYPE_CHECKING:
    from esrerank.indexer.files import read_rows
    from esrerank.indexer.readers import Columns

    from .proxy.app import create_app
    from .reranker import Reranker
else:
    __getattr__ = make_lazy_getattr(
        __name__,
        create_app=".proxy.app",
        Columns=".indexer.readers",
        read_rows=".indexer.files",
        Reranker=".reranker",
    )

__all__ = ["Columns", "EsrerankError", "Reranker", "create_app", "read_rows"]
__version__ = "0.3.0"

# Unless this is set before its import, ONNX Runtime reports usage to Microsoft, from threads that
# then hang forked workers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Python imports a checkout that it is started in, whatever is installed. There, indexer/ and
# training/ are siblings of this package rather than subdirectories.
if (_checkout := Path(__file__).parent.parent).joinpath("indexer", "generations.py").exists():
    __path__.append(str(_checkout))
