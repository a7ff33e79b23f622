"""Format the result of `learn` as JSON, as sentences, and as an HTML report."""

from pathlib import Path
from typing import Any

import msgspec

from esrerank.plurals import format_count

from ..reports import write_report
from .faq import IndexContent
from .run import MAX_UNANSWERED_QUERIES, LearningResult


def build_summary(result: LearningResult) -> dict[str, Any]:
    """Return every figure of `result`, as `--json` prints it."""
    return {
        "index": result.index,
        "out": result.output_file,
        "outcome": result.outcome,
        "verdict": format_verdict(result),
        **msgspec.to_builtins(result.counts),
        "rows": result.applied_row_count,
        "new_rows": len(result.new_rows),
        "gone_rows": len(result.unresolved_rows),
        "superseded_rows": result.superseded_row_count,
        "held_out": msgspec.to_builtins(result.holdout),
        "gaps": msgspec.to_builtins(result.gaps),
    }


def format_verdict(result: LearningResult) -> str:
    """Return one sentence that says what `result` did to the output file."""
    path, rows = result.output_file, format_count(result.applied_row_count, "paraphrase")
    return {
        "written": f"Wrote {rows} to {path} ({len(result.new_rows):,} new).",
        "kept": f"The new paraphrases would make search worse, so {path} keeps its last {rows}.",
        "empty": f"The new paraphrases would make search worse, so none was written to {path}.",
    }[result.outcome]


def format_notes(result: LearningResult) -> list[str]:
    """Return the sentences on `result` that a terminal shows above the list of gaps."""
    notes = _format_input_notes(result)
    if any(gap.suggestions for gap in result.gaps):
        notes.append("The most frequent gap is first. A search that got a suggestion counts half.")
    return notes


def _format_input_notes(result: LearningResult) -> list[str]:
    """Return sentences on the holdout test of `result`, and on the input that was skipped."""
    counts, notes = result.counts, []
    if holdout := result.holdout:
        previous = f"{holdout.before:.1%} with the last file, " if result.has_previous_rows else ""
        notes.append(
            f"On {format_count(holdout.clicks, 'held-out click')}, the clicked entry comes first "
            f"for {holdout.baseline:.1%} with nothing learned, {previous}and {holdout.after:.1%} "
            f"with the new paraphrases: {holdout.change.format_interval()}."
        )
    questions = format_count(counts.questions, "question")
    notes.append(f"Read {questions} and {format_count(counts.clicks, 'click')}.")
    if counts.clicks and not result.applied_row_count and result.outcome == "written":
        notes.append("No paraphrase had enough evidence: the clicks are too few, or look random.")
    skipped_counts = {
        "Clicks skipped because no logged search showed their entry": counts.unmatched_clicks,
        "Clicks skipped because their entry was the only one shown": counts.single_hit_clicks,
        "Clicks skipped because their entry is not in the index": counts.gone_clicks,
        "Clicks skipped because their id may have been reassigned": counts.ambiguous_clicks,
        "Clicks with no session, which count as one session": counts.clicks_without_session,
        "Rows kept but not applied, because their entry is missing or ambiguous": (
            len(result.unresolved_rows)
        ),
        "Rows removed because they are now an entry's question": result.superseded_row_count,
        f"Questions left out of the gaps, beyond the most frequent {MAX_UNANSWERED_QUERIES:,}": (
            counts.unclustered_queries
        ),
    }
    return notes + [f"{reason}: {count:,}." for reason, count in skipped_counts.items() if count]


def write_html_report(path: Path, result: LearningResult, index: IndexContent) -> None:
    """Write the gaps and all rows of `result` to `path`, with the entries' text from `index`."""
    write_report(
        path,
        "learning/page.html",
        result=result,
        verdict=format_verdict(result),
        notes=_format_input_notes(result),
        entries=index.entries,
    )
