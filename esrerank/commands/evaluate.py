"""`esrerank evaluate`."""

from json import dumps
from pathlib import Path
from typing import Any

import click

from ..errors import INTERRUPTED, InputError, QualityError
from ..settings import JOB_TIMEOUT, Settings
from .index import language_option
from .options import (
    PATH,
    candidates_option,
    command,
    device_option,
    engine_options,
    faq_options,
    field_option,
    json_option,
    vector_index_options,
    window_option,
)


def _parse_fail_under(
    _context: click.Context, _option: click.Parameter, value: str | None
) -> float | str | None:
    return value if value in (None, "bm25") else click.FloatRange(0, 1)(value)


@command
@click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
@click.option("--index", help="The index that answers FILE's questions.")
@click.option(
    "--query",
    type=PATH,
    help="The UI's search as JSON, with {{query}} for the text.  "
    "[default: the question and the answer]",
)
@click.option("--proxy", metavar="URL", help="Measure a running proxy.")
@click.option(
    "--model",
    type=PATH,
    multiple=True,
    help="A model directory, or bundled. Give it twice to compare two.  [default: bundled]",
)
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, min_open=True),
    help="Take FILE as an FAQ, and test on this share of its known duplicates.",
)
@click.option("--seed", type=int, default=0, help="For --holdout.")
@click.option("--faq", type=PATH, multiple=True, help="Search a scratch index of this file.")
@faq_options
@language_option
@engine_options
@window_option
@candidates_option
@field_option
@vector_index_options
@device_option
@json_option
@click.option("--html", type=PATH, help="Write a page with plots and examples.")
@click.option("--trec", type=PATH, help="Write TREC run and qrels files into this directory.")
@click.option(
    "--fail-under",
    metavar="P@1|bm25",
    callback=_parse_fail_under,
    help="Exit with 7 if the re-ranked P@1 is below this number, or below BM25's.",
)
def evaluate(
    json: bool, html: Path | None, trec: Path | None, fail_under: float | str | None, **options: Any
) -> None:
    """Measure BM25 and re-ranking on held-out duplicates.

    FILE has the columns question and id, or is Quora-style pairs, or a Stack Exchange dump.
    """
    from esrerank.training.evaluation.output import format_table, write_trec_files
    from esrerank.training.evaluation.page import write_html_report
    from esrerank.training.evaluation.report import compare_reports

    from ..local.processes import exit_on_signals

    exit_on_signals(INTERRUPTED)
    reports = _create_evaluation(**options).build_reports()
    summaries = [report.build_summary() for report in reports]
    comparison = compare_reports(*reports) if len(reports) == 2 else {}
    if json:
        second = {"second": summaries[1], "second_against_first": comparison} if comparison else {}
        click.echo(dumps(summaries[0] | second))
    else:
        paragraphs = [*map(format_table, summaries), comparison.get("verdict")]
        click.echo("\n\n".join(filter(None, paragraphs)))
    try:
        if html:
            write_html_report(html, reports, comparison.get("verdict"), options)
        if trec:
            write_trec_files(reports, trec)
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from error
    for summary in summaries:
        minimum = summary["bm25"]["p@1"] if fail_under == "bm25" else fail_under or 0
        if (precision := summary["reranked"]["p@1"]) < minimum:
            raise QualityError(
                f"with {summary['model']}, P@1 is {precision:.4f}, under {minimum:.4f}"
            )


def _create_evaluation(
    *,
    index: str | None,
    query: Path | None,
    proxy: str | None,
    model: tuple[Path, ...],
    mapping: Path | None,
    language: str | None,
    question: str | None,
    answer: str | None,
    id: str | None,
    url: str,
    ca_cert: Path | None,
    window: int,
    candidates: Any,
    field: tuple[str, ...],
    answer_field: tuple[str, ...],
    partition_field: str | None,
    cache_directory: Path | None,
    device: Any,
    **options: Any,
) -> Any:
    from esrerank.indexer.analysis import resolve_analyzer_name
    from esrerank.indexer.mapping import read_mapping
    from esrerank.indexer.readers import Columns
    from esrerank.indexer.sync import Options
    from esrerank.training.evaluation.run import Evaluation
    from esrerank.training.evaluation.template import read_template

    from ..engine.connection import Connection

    if len(model) > 2:
        raise InputError(f"--model compares at most two models, got {len(model)}")
    if proxy and model:
        raise InputError("a running --proxy has its own model: leave --model out")
    settings = Settings(
        index=(index,) if index else (),
        field=field,
        answer_field=answer_field,
        partition_field=partition_field,
        cache_directory=cache_directory,
        window=window,
        candidates=candidates,
        device=device,
        timeout=JOB_TIMEOUT,
    )
    return Evaluation(
        connection=Connection.from_url(url, ca_cert),
        proxy=Connection.from_url(proxy, ca_cert) if proxy else None,
        settings=settings,
        models=[None if str(directory) == "bundled" else directory for directory in model]
        or [None],
        template=read_template(query) if query else None,
        columns=Columns(question, answer, id),
        options=Options(
            read_mapping(mapping) if mapping else {}, language and resolve_analyzer_name(language)
        ),
        **options,
    )
