"""Measure the P@1 of tuned and converted models through the proxy. It needs the [train] extra.

    python benchmarks/recipes.py DIRECTORY --cache DIRECTORY [--as-is] [PART...]

The parts are `unlabelled`, `index`, `known`, `languages` and `mpnet`. The models go into DIRECTORY,
and one that is already there is not made again. Searches are sent as quality.py sends them, and
every model has the bundled model's ranker, fitted without the task.
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import DATA, run_command, run_engine, run_proxy, wait_for_vectors
from pairs import train_once
from quality import (
    HELP_CENTRES,
    TWELVE_TASKS,
    RankerFitter,
    build_match,
    build_multi_match,
    check_hits,
    create_app_index,
    print_figures,
    read_all_tasks,
    sample_searches,
)

from esrerank.model.encoder import Model
from esrerank.model.manifest import BUNDLED, Weights
from esrerank.ranking.ranker import load_ranker_weights
from esrerank.training.ranker.run import save_weights
from esrerank.training.ranker.tasks import Task

LANGUAGES = {"covid-de": "german", "massive-es": "spanish", "massive-ja": "cjk"}
PART_TASKS = {
    "unlabelled": [*HELP_CENTRES, "stackfaq", "covid", "startups"],
    "index": ["covid"],
    "known": ["banking77", "clinc150"],
    "languages": list(LANGUAGES),
    "mpnet": TWELVE_TASKS,
}
CONVERTED_MODELS = {
    "languages": "paraphrase-multilingual-MiniLM-L12-v2",
    "mpnet": "all-mpnet-base-v2",
}


def get_duplicates_options(part: str, task: Task) -> list[object]:
    """Return the options that give `index` and `train` the duplicates of `task` in `part`."""
    return ["--duplicates", DATA / task.name / "train.csv"] if part == "known" else []


def build_models(url: str, directory: Path, part: str, task: Task) -> dict[str, Path]:
    """Make the models of `part` for `task` under `directory`, and return them by label."""
    if name := CONVERTED_MODELS.get(part):
        return {name: train_once(directory / name, "convert", f"sentence-transformers/{name}")}
    options = ["--faq", DATA / task.name / "faq.csv", *get_duplicates_options(part, task)]
    from_file = train_once(directory / task.name, "train", *options)
    if part != "index":
        return {"bundled": BUNDLED, "tuned": from_file}
    with create_app_index(url, task) as index:
        from_index = train_once(directory / f"{task.name}-index", "train", "--index", index)
    return {
        "bundled": BUNDLED,
        "tuned from the file": from_file,
        "tuned from the index": from_index,
    }


def measure_model(
    url: str, part: str, task: Task, model_directory: Path
) -> Iterator[tuple[bool, list[bool]]]:
    """Yield whether the proxy was used, and whether each search of `task` had the right top hit."""
    model_options = ["--model", str(model_directory)]
    if part == "known":
        searches = [search for search in task.searches if search.relevant_ids]
        build_body = build_match
    else:
        searches = sample_searches(task)
        fields = ["title^2", "body"] if part == "index" else ["question^2", "answer"]
        build_body = partial(build_multi_match, fields=fields)

    def search_index(index: str) -> Iterator[tuple[bool, list[bool]]]:
        yield False, check_hits(url, index, searches, build_body)
        with run_proxy("--index", index, "--workers", "1", *model_options) as proxy:
            wait_for_vectors(proxy.url, index)
            yield True, check_hits(proxy.url, index, searches, build_body)

    if part == "index":
        with create_app_index(url, task) as index:
            yield from search_index(index)
        return
    index = f"bench-{part}-{task.name}"
    files = [DATA / task.name / "faq.csv", *get_duplicates_options(part, task)]
    language = LANGUAGES.get(task.name, "english")
    run_command("index", *files, "--index", index, "--language", language, *model_options)
    yield from search_index(index)


def copy_with_ranker(source: Path, destination: Path, weights: Weights) -> Path:
    """Copy the model directory `source` to `destination`, with `weights` as its ranker."""
    shutil.copytree(source, destination, copy_function=shutil.copyfile, dirs_exist_ok=True)
    destination.chmod(0o700)
    save_weights(destination, Model(source).manifest, weights)
    return destination


def main(options: argparse.Namespace, url: str, temporary_directory: Path) -> None:
    options.cache.mkdir(parents=True, exist_ok=True)
    tasks = read_all_tasks()
    fitter = RankerFitter(url, Model(), tasks, options.cache)
    default_weights = load_ranker_weights(Model().manifest)
    figures: dict[str, dict[str, list[bool]]] = defaultdict(dict)
    for part in options.parts or PART_TASKS:
        for task in (task for task in tasks if task.name in PART_TASKS[part]):
            weights = default_weights if options.as_is else fitter.fit_without(task)
            for label, source in build_models(url, options.directory, part, task).items():
                model_directory = copy_with_ranker(source, temporary_directory / "model", weights)
                for is_proxied, outcomes in measure_model(url, part, task, model_directory):
                    figures[f"{part}, {label if is_proxied else 'engine'}"][task.name] = outcomes
    print_figures(figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--cache", type=Path, required=True, help="as for quality.py")
    parser.add_argument("--as-is", action="store_true", help="use the default ranker")
    arguments = parser.parse_intermixed_args()
    with run_engine() as engine_url, tempfile.TemporaryDirectory() as temporary:
        main(arguments, engine_url, Path(temporary))
