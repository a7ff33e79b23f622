"""Run the installed OpenSearch as a single node on loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import EngineError, InputError
from .install import OPENSEARCH_HOME, install_engine
from .processes import find_free_port, run_child_process, wait_for_http

SETTINGS = {
    "discovery.type": "single-node",
    "network.host": "127.0.0.1",
    "http.cors.enabled": "true",  # for a UI that is served from this machine too
    "http.cors.allow-origin": r"/https?://(localhost|127\.0\.0\.1)(:\d+)?/",
    "transport.port": "0",
    "cluster.routing.allocation.disk.threshold_enabled": "false",  # laptop disks are often full
}


@dataclass(frozen=True)
class LocalEngine:
    """A running engine."""

    url: str
    process: subprocess.Popen[bytes]
    log_path: Path

    def make_exit_error(self) -> EngineError:
        """Return an error that quotes the likeliest cause in the stopped engine's log."""
        lines = [line.strip() for line in self.log_path.read_text(errors="replace").splitlines()]
        causes = [line for line in lines if "Exception:" in line or line.startswith("Error")]
        return EngineError(f"OpenSearch stopped: {(causes or lines or ['it gave no reason'])[-1]}")


def get_default_data_directory(port: int) -> Path:
    """Return the directory that stores the indices of the engine on `port`."""
    data_home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path("/var/lib" if os.geteuid() == 0 else data_home, "esrerank", f"engine-{port}")


@contextmanager
def run_local_engine(
    port: int = 0, data: Path | None = None, settings: Mapping[str, object] = SETTINGS
) -> Iterator[LocalEngine]:
    """Start an engine with `settings` on `port` (0 for any), and yield it once it is ready.

    The indices are stored in the directory `data`. Without one, they are deleted at exit.
    """
    port = find_free_port(port)
    is_root = os.geteuid() == 0
    with ExitStack() as stack:
        prefix = install_engine()
        temporary = tempfile.TemporaryDirectory(prefix="esrerank-", dir="/tmp" if is_root else None)
        runtime_directory = Path(stack.enter_context(temporary))
        _copy_configuration(prefix / OPENSEARCH_HOME / "config", runtime_directory / "config")
        data = (data or runtime_directory / "data").absolute()
        user: dict[str, Any] = {}
        if is_root:  # OpenSearch refuses to run as root
            user = _assign_to_nobody(runtime_directory, data)
            prefix = shutil.copytree(
                prefix, runtime_directory / "engine", symlinks=True, copy_function=_link_or_copy
            )
        paths = {"http.port": port, "path.data": data, "path.logs": runtime_directory / "logs"}
        options = [f"-E{name}={value}" for name, value in {**settings, **paths}.items()]
        environment = os.environ | {
            "OPENSEARCH_JAVA_HOME": str(prefix / "lib/jvm"),
            "OPENSEARCH_PATH_CONF": str(runtime_directory / "config"),
            "OPENSEARCH_TMPDIR": str(runtime_directory),
            "TMPDIR": str(runtime_directory),
        }
        print("Starting OpenSearch, which takes about 15 seconds", file=sys.stderr)
        log = stack.enter_context((runtime_directory / "console.log").open("wb"))
        command = [str(prefix / OPENSEARCH_HOME / "bin/opensearch"), *options]
        process = stack.enter_context(
            run_child_process(
                command, cwd=runtime_directory, env=environment, stdout=log, stderr=log, **user
            )
        )
        engine = LocalEngine(f"http://127.0.0.1:{port}", process, Path(log.name))
        if not wait_for_http(
            process, f"{engine.url}/_cluster/health?wait_for_status=yellow&timeout=1s"
        ):
            raise engine.make_exit_error()
        yield engine


def _copy_configuration(source: Path, config: Path) -> None:
    """Copy the engine's configuration, without the JVM options that write into its installation."""
    shutil.copytree(source, config)
    options = config / "jvm.options"
    lines = options.read_text().splitlines()
    kept_lines = [line for line in lines if "logs/" not in line and "HeapDump" not in line]
    options.write_text("\n".join(kept_lines))


def _assign_to_nobody(runtime_directory: Path, data: Path) -> dict[str, Any]:
    """Give both directories to `nobody`, and return Popen's options for running as that user."""
    import pwd  # not at the top, since Windows lacks it

    nobody = pwd.getpwnam("nobody")
    user: dict[str, Any] = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    owned = [runtime_directory, *runtime_directory.rglob("*")]
    with suppress(OSError):  # the check below reports the failure
        data.parent.mkdir(parents=True, exist_ok=True)
        data.mkdir()
        owned.append(data)
    for path in owned:
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    if subprocess.run(["test", "-w", data], check=False, **user).returncode:
        raise InputError(f"under root the engine runs as nobody, who cannot write to {data}")
    return user


def _link_or_copy(source: str, target: str) -> None:
    """Other users cannot read root's cache, so they get hard links to it, or else copies."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
