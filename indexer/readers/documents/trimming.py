"""Remove labels, numbers, rules and closing tags from a question and its answer."""

import re
import textwrap

from ..question_patterns import ANSWER_LABEL, NUMBER, QUESTION_LABEL

BULLET = re.compile(r"[^\w\"'“„«\u2018¿¡(\[<`.$/@#%-]*(?:- )?")
ICON = re.compile(r"\s+[^\w\s\"'?!.)\]`]{1,2}$|(?<=\?)[^\w\"'”»\u2019?!.)\]]+$")
# Text that only separates an answer from its neighbours.
FILLER = re.compile(
    r"(?:</?(?:details|summary|d[dlt]|div|br|hr|li|p|[uo]l|blockquote|a|section)\b[^<>]*>|</?[A-Z]\w*>"
    r"|\{[{%][<% ]*(?:/|end)[^{}]*\}+"
    r"|(?i:\[?\W{,3}(?:(?:back|return|go) to (?:the )?)?top)(?:\]\(#[^()]*\))?(?!\w)"
    r"|[^\w`]|_)*+"
)
EMPHASIS = r"(\*\*|__|\*|<b>|<strong>)"
LABEL = re.compile(
    rf"\s*(?:[-*#]+ |<dd>|<p>|: )?(?:{EMPHASIS}(?:A|Ans|Answer)(?:\1|</\w+>)[.:]?"
    rf"|{EMPHASIS}?{ANSWER_LABEL.pattern})"
)


def trim_question(text: str) -> str:
    """Return the question `text` without its bullet, number, label and trailing icon."""
    for prefix in (BULLET, NUMBER, QUESTION_LABEL, QUESTION_LABEL, NUMBER):
        if match := prefix.match(text):
            text = text[match.end() :]
    return ICON.sub("", text)


def trim_answer(text: str) -> str:
    """Return the answer `text` without its label, indentation and surrounding markup.

    `text` starts directly after the question, and so possibly on the question's line.
    """
    lines = text.expandtabs().split("\n")
    content_indices = [index for index, line in enumerate(lines) if not FILLER.fullmatch(line)]
    if not content_indices:
        return ""
    # The last line of a code sample, such as a brace, also matches FILLER.
    last_index = content_indices[-1]
    while last_index + 1 < len(lines) and re.fullmatch(
        r"\s*(?:~~~|[])};]+)\s*", lines[last_index + 1]
    ):
        last_index += 1
    lines = lines[content_indices[0] : last_index + 1]
    if all(line.lstrip().startswith(">") for line in lines if line.strip()):
        lines = [re.sub(r"^\s*> ?", "", line) for line in lines]
    first_line, is_run_in = (
        lines[0],
        content_indices[0] == 0,
    )  # a run-in answer shares the question's line
    if is_run_in:
        first_line = re.sub(r"^\s*(?:[=-]>|::|[:\u2013\u2014-]|<br ?/?>|</p>)", "", first_line)
    if label := LABEL.match(first_line):
        first_line = first_line[label.end() :]
        if emphasis_marker := label[2]:  # remove the closing emphasis marker too
            first_line = first_line.replace(emphasis_marker.replace("<", "</"), "", 1)
    if label or is_run_in:
        text = first_line.lstrip() + "\n" + textwrap.dedent("\n".join(lines[1:]))
    else:
        text = textwrap.dedent("\n".join(lines))
    if is_run_in and text.count("|") == 1:  # the last cell of a table's row
        text = text.rstrip().removesuffix("|")
    text = re.sub(r"^(?:: |<dd>)|(?:</(?:d[dl]|details|[A-Z]\w*)>)+$", "", text.strip())
    return re.sub(r"\n{3,}", "\n\n", text).strip()
