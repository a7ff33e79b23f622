"""`esrerank demo`: the other commands, run in turn as a user would run them."""

import itertools
import json
import os
import re
import shlex
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import click

from ..errors import EsrerankError, InputError
from .options import PATH, ca_cert_option, column_options, command, model_option

SAMPLE = Path(__file__).parent.parent / "sample" / "faq.csv"
SAMPLE_QUERIES = [
    "How many days until my order is delivered?",
    "I was billed two times for my order",
    "Do you deliver to other countries?",
]
ESRERANK = [sys.executable, "-P", "-m", "esrerank"]


@command
@click.argument("file", type=PATH, default=SAMPLE)
@column_options
@click.option("--url", help="Your own engine.  [default: a local one, removed afterwards]")
@ca_cert_option
@click.option(
    "--port", type=click.IntRange(1, 65535), help="The proxy's.  [default: 8000, or a free one]"
)
@model_option
def demo(
    file: Path,
    question: str | None,
    answer: str | None,
    id: str | None,
    port: int | None,
    **options: str | Path | None,
) -> None:
    """Index a sample FAQ or your FILE, show a few searches, and keep serving."""
    from ..local.engine import run_local_engine
    from ..local.processes import exit_on_signals, require_unix

    require_unix("the demo")
    exit_on_signals()
    file = file.expanduser()  # make leaves a ~ as it is
    columns = {"question": question, "answer": answer, "id": id}
    questions = SAMPLE_QUERIES if file == SAMPLE else _build_keyword_queries(file, columns)
    address = f"127.0.0.1:{_select_port(port)}"
    index = "esrerank-demo" if options["url"] else "faq"  # your own engine may have a real faq
    with ExitStack() as stack:
        options["url"] = options["url"] or stack.enter_context(run_local_engine()).url
        # Passed in the environment, since a URL may hold a password and arguments are public.
        os.environ.update({f"ESRERANK_{k.upper()}": str(v) for k, v in options.items() if v})
        column_arguments = [
            f"--{role}={name}" for role, name in columns.items() if name is not None
        ]
        _run_command("index", str(file), *column_arguments, "--index", index, "--force")
        for text in questions:
            _run_command("search", text, "--index", index, "--size", "3")
        _run_proxy(index, address, questions[0])


def _select_port(requested_port: int | None) -> int:
    from ..local.processes import find_free_port

    try:
        return find_free_port(requested_port or 8000)
    except InputError:
        if requested_port:
            raise
        return find_free_port()


def _run_proxy(index: str, address: str, question: str) -> None:
    from ..local.processes import run_child_process, wait_for_http

    url = f"http://{address}"
    arguments = ["serve", "--index", index, "--bind", address]
    with (
        tempfile.TemporaryFile("w+") as log,
        run_child_process([*ESRERANK, *arguments], stderr=log) as proxy,
    ):
        _print_command(*arguments)
        if wait_for_http(proxy, f"{url}/_esrerank/health"):
            body = json.dumps({"query": {"match": {"question": question}}, "size": 3})
            target, header = f"{url}/{index}/_search?pretty", "Content-Type: application/json"
            click.echo("The proxy runs until Ctrl-C. Search through it:\n")
            click.echo(shlex.join(["curl", "-i", target, "-H", header, "-d", body]))
            click.echo(
                f"\nOr try your own questions at {url}/_esrerank/?{urlencode({'q': question})}"
            )
            proxy.wait()
        log.seek(0)
        raise EsrerankError(f"the proxy stopped: {''.join(log.readlines()[-1:]).strip()}")


def _print_command(*arguments: str) -> None:
    click.secho(f"\n$ esrerank {shlex.join(arguments)}", bold=True)


def _run_command(*arguments: str) -> None:
    from ..local.processes import run_child_process

    _print_command(*arguments)
    with run_child_process([*ESRERANK, *arguments]) as process:
        if status := process.wait():
            sys.exit(status)


def _build_keyword_queries(file: Path, names: dict[str, str | None]) -> list[str]:
    """Return the three longest words of each of the first three questions in `file`."""
    from esrerank.indexer.readers import Columns, read_rows

    if str(file) == "-":
        raise InputError("the demo reads its file twice, so it cannot take standard input")
    columns = Columns(names["question"], names["answer"], names["id"])
    questions = []
    for row in itertools.islice(read_rows(file, columns), 3):
        words = re.findall(r"\w+", row.question[:1000])
        longest_words = sorted(words, key=len)[-3:]
        questions.append(" ".join(sorted(longest_words, key=words.index)))
    if not questions:
        raise InputError(f"{file} has no rows")
    return questions
