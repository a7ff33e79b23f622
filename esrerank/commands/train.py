"""`esrerank train`."""

import logging
from json import dumps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .options import (
    PATH,
    answer_field_option,
    column_options,
    command,
    engine_options,
    field_option,
    json_option,
)

INDEX_OPTIONS = ("field", "answer_field", "url", "ca_cert")
FAQ_OPTIONS = ("duplicates", "synonyms", "text")
ACCEPTED_OPTIONS = {
    "tune": (
        *("faq", "index", "pairs", "dev", "model", "teacher", "minutes"),
        *("question", "answer", "id", *INDEX_OPTIONS, *FAQ_OPTIONS),
    ),
    "distill": ("text", "wordnet", "teacher", "model", "made", "batch", "minutes"),
    "classic": ("pairs", "dev", "vectors", "units", "batch"),
    "paper": ("pairs", "dev", "vectors", "units", "batch", "wordnet"),
}
# A recipe needs one option of each group.
REQUIRED_OPTIONS: dict[str, list[tuple[str, ...]]] = {
    "tune": [("faq", "index", "pairs")],
    "distill": [("text",)],
    "classic": [("pairs",), ("vectors",)],
    "paper": [("pairs",), ("vectors",), ("wordnet",)],
}


@command
@click.option("--recipe", type=click.Choice(list(ACCEPTED_OPTIONS)), default="tune")
@click.option("--out", type=PATH, required=True, help="The model directory to write.")
@click.option("--faq", type=PATH, multiple=True, help="tune: the files that you index.")
@column_options
@click.option("--index", help="tune: a live index to read, in place of --faq.")
@field_option
@answer_field_option
@engine_options
@click.option(
    "--duplicates", type=PATH, multiple=True, help="tune: paraphrases, each with its entry's id."
)
@click.option("--synonyms", type=PATH, multiple=True, help="tune: the engine's synonyms file.")
@click.option(
    "--model",
    type=PATH,
    help="tune, distill: the model to start from, or bundled.  "
    "[default: bundled for tune; a new model for distill]",
)
@click.option("--pairs", type=PATH, multiple=True, help="Labelled pairs, trained on file by file.")
@click.option(
    "--dev",
    type=PATH,
    multiple=True,
    help="Pairs to validate on, one file for each --pairs.  [default: a tenth of those]",
)
@click.option(
    "--text",
    type=PATH,
    multiple=True,
    help="A file with one text on each line, or a directory of .txt and .txt.gz files. "
    "tune: your users' searches. distill: the training text.",
)
@click.option(
    "--teacher",
    multiple=True,
    help="A sentence-transformers model, by name or directory. distill takes several; tune needs "
    "the first of those that made --model.  [default: those of --model, or all-MiniLM-L6-v2]",
)
@click.option(
    "--made",
    type=click.FloatRange(0, 100),
    default=0.5,
    help="distill: how many synthetic texts to generate for each line.",
)
@click.option(
    "--minutes",
    type=click.FloatRange(0, min_open=True),
    help="tune, distill: the time limit of the training.  [default: 4 for tune; no limit]",
)
@click.option("--wordnet", type=PATH, help="distill, paper: the directory of WordNet's database.")
@click.option("--vectors", type=PATH, help="classic, paper: a GloVe or word2vec file.")
@click.option("--units", type=click.IntRange(1, 1024), help="classic, paper: the LSTM's size.")
@click.option(
    "--batch", type=click.IntRange(1), help="distill, classic, paper: examples in one step."
)
@click.option("--epochs", type=click.IntRange(1), help="At most.  [default: by recipe and data]")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@json_option
def train(
    recipe: str, out: Path, seed: int, epochs: int | None, json: bool, **options: Any
) -> None:
    """Tune the model to your FAQ, or make a new one."""
    # ESRERANK_INDEX and ESRERANK_MODEL may be set for `serve`, so they are ignored in these cases.
    if (options["faq"] or options["pairs"]) and not _is_on_command_line("index"):
        options["index"] = None
    if recipe == "distill" and not _is_on_command_line("model"):
        options["model"] = None
    _validate_options(recipe, options)
    from esrerank.training.train import train_model

    progress_log = logging.getLogger("esrerank.training")
    progress_log.handlers = [logging.StreamHandler()]
    progress_log.setLevel(logging.INFO)
    progress_log.propagate = False
    recipe_options = {name: options[name] for name in ACCEPTED_OPTIONS[recipe]}
    report = train_model(recipe, out, seed, epochs, recipe_options)
    click.echo(dumps(report.to_json()) if json else report)


def _is_on_command_line(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def _validate_options(recipe: str, options: dict[str, Any]) -> None:
    for name in filter(_is_on_command_line, options):  # a variable may be for another command
        flag = "--" + name.replace("_", "-")
        if name not in ACCEPTED_OPTIONS[recipe]:
            raise click.UsageError(f"--recipe {recipe} does not take {flag}")
        if name in INDEX_OPTIONS and not options["index"]:
            raise click.UsageError(f"{flag} needs --index")
    for names in REQUIRED_OPTIONS[recipe]:
        if not any(options[name] for name in names):
            raise click.UsageError(f"--recipe {recipe} needs --{' or --'.join(names)}")
    if len(options["dev"]) not in (0, len(options["pairs"])):
        raise click.UsageError(
            f"give one --dev for each --pairs or none, got {len(options['dev'])} "
            f"for {len(options['pairs'])}"
        )
    if recipe != "tune":
        return
    if options["faq"] and options["index"]:
        raise click.UsageError("give --faq or --index, not both")
    if not (options["faq"] or options["index"]) and any(options[name] for name in FAQ_OPTIONS):
        raise click.UsageError("--duplicates, --synonyms and --text need --faq or --index")
    if len(options["teacher"]) > 1:
        raise click.UsageError(f"--recipe tune takes one --teacher, got {len(options['teacher'])}")
