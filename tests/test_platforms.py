"""Windows, simulated by hiding what it lacks, and the requirements of the base install."""

import configparser
import re
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from .support.files import ROOT, SAMPLE
from .support.running import CommandResult

SIMULATED_WINDOWS = """
import os, select, signal, sys
import click, elasticsearch, loky, tqdm  # these read sys.platform, which cannot be faked
del signal.SIGHUP, os.fork, os.geteuid, select.poll
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource"]))
from esrerank.cli import main
main()
"""


# What the Docker images, which have no compiler, can install.
DOCKER_PLATFORMS = ["manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64"]


def read_requirements():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return setup["options"]["install_requires"].strip().splitlines()


def resolve_wheels(requirements, target):
    """Run pip's resolver on `requirements`, with only wheels for the Docker images' Python."""
    version = re.search(r"FROM python:([\d.]+)", (ROOT / "docker/Dockerfile").read_text())[1]
    options = ["--dry-run", "--only-binary=:all:", "--retries=1", f"--python-version={version}"]
    options += [f"--target={target}", *(f"--platform={name}" for name in DOCKER_PLATFORMS)]
    command = [sys.executable, "-m", "pip", "install", *options, *requirements]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_base_install_needs_only_wheels(tmp_path):
    result = resolve_wheels(read_requirements(), tmp_path)
    if result.returncode and resolve_wheels(["click"], tmp_path).returncode:
        pytest.skip("the package index is unreachable")
    assert result.returncode == 0, result.stderr


def run_on_windows(*arguments):
    command = [sys.executable, "-c", SIMULATED_WINDOWS, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return CommandResult(result.returncode, result.stdout, result.stderr)


def test_commands_that_need_no_server_work_on_windows(engine, name):
    for command in (["index", SAMPLE], ["status"], ["search", "refund"], ["duplicates"]):
        result = run_on_windows(*command, "--index", name, "--url", engine.url)
        assert result.status == 0, result.err
    assert run_on_windows("--help").status == 0


@pytest.mark.parametrize("command", ["demo", "engine"])
def test_server_commands_report_that_windows_is_unsupported(command):
    assert run_on_windows(command).assert_failure(1, "does not run on Windows")


def test_an_onnxruntime_that_encodes_one_token_wrongly_cannot_be_installed(model):
    required = map(Requirement, read_requirements())
    (runtime,) = (requirement for requirement in required if requirement.name == "onnxruntime")
    assert "1.24.0" not in runtime.specifier
    embeddings = model.encode(["card", "refund", "help"])
    assert (embeddings[1] == model.encode(["refund"])[0]).all()
