"""The images' own commands, run outside a container."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import yaml

from esrerank.local.processes import find_free_port, run_child_process

from .support.files import ROOT, SAMPLE
from .support.running import wait_until

SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text().replace("$$", "$"))["services"]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()


def test_only_the_proxy_has_a_port_and_only_on_loopback():
    ports = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert ports == {"proxy": ["127.0.0.1:8000:8000"]}


def test_the_proxy_starts_first_and_both_get_healthy_once_the_indexer_has_run(
    engine, name, tmp_path
):
    env = os.environ | SERVICES["proxy"]["environment"]
    env |= {"ESRERANK_URL": engine.url, "ESRERANK_INDEX": name, "FAQ": str(SAMPLE), "EVERY": "600"}
    env["ESRERANK_BIND"] = f"127.0.0.1:{find_free_port()}"
    env["SUCCESS_FILE"] = str(tmp_path / "success")
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    checks = [
        json.loads(re.search(r"HEALTHCHECK.*\n +CMD (.*)", DOCKERFILE)[1]),
        SERVICES["indexer"]["healthcheck"]["test"][1:],
    ]

    def run_health_checks():
        return [subprocess.run(check, env=env, check=False).returncode == 0 for check in checks]

    loop = SERVICES["indexer"]["entrypoint"]
    with run_child_process(["esrerank", *SERVICES["proxy"]["command"]], env=env):
        assert run_health_checks() == [False, False]
        with run_child_process(loop, env=env, start_new_session=True) as indexer:
            try:
                wait_until(lambda: all(run_health_checks()))
            finally:
                os.killpg(indexer.pid, signal.SIGTERM)
