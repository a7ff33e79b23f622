"""Install OpenSearch and its Java from conda-forge into the user's cache."""

import asyncio
import os
import sys
from pathlib import Path

from ..errors import EngineError
from .cache import get_cache_directory

VERSION = "3.5"
OPENSEARCH_HOME = "libexec/opensearch"  # relative to the conda environment


def install_engine() -> Path:
    """Download the engine unless it is installed, and return its conda environment's path."""
    import fcntl  # not at the top, since Windows lacks it

    prefix = get_cache_directory() / f"opensearch-{VERSION}"
    marker_file = prefix / "installed"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker_file.exists():
            print(f"Installing OpenSearch {VERSION} into {prefix}", file=sys.stderr)
            previous_umask = os.umask(0o022)  # under root, the engine runs as another user
            try:
                asyncio.run(_install_packages(prefix))
            except Exception as error:  # rattler's errors have no base class of their own
                reason = " ".join(str(error).split())
                raise EngineError(
                    f"cannot install OpenSearch from conda-forge: {reason}"
                ) from error
            finally:
                os.umask(previous_umask)
            marker_file.touch()
    return prefix


async def _install_packages(prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [f"opensearch {VERSION}.*", "openjdk 21.*"],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=prefix.parent / "packages", show_progress=sys.stderr.isatty()
    )
    # The engine requires this directory, and the package lacks it.
    (prefix / OPENSEARCH_HOME / "plugins").mkdir(exist_ok=True)
