"""The directory for everything that esrerank can download or compute again."""

import os
from pathlib import Path


def get_cache_directory() -> Path:
    """Return `esrerank` under XDG_CACHE_HOME, or under `~/.cache`. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "esrerank"
