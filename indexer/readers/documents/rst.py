"""reStructuredText files, which are parsed by docutils and rendered as simple HTML."""

import re
import textwrap
from collections.abc import Iterator
from functools import cache
from html import escape
from typing import Any

from docutils import frontend, nodes, utils
from docutils.parsers.rst import Parser
from docutils.transforms.misc import ClassAttribute
from docutils.transforms.references import Substitutions

from esrerank.errors import InputError

from ..drafts import is_draft
from ..hidden_html import is_hidden, is_panel
from ..row import Columns, Row
from ..source import DRAFT, INCLUDE_DIRECTIVE, Source
from .entries import build_rows
from .html import parse_fragment
from .model import check_unclosed_marks

HTML_TAGS: dict[type[nodes.Node], str] = {
    nodes.paragraph: "p",
    nodes.rubric: "p",
    nodes.title: "p",  # of a table or an admonition
    nodes.strong: "b",
    nodes.emphasis: "i",
    nodes.literal_block: "pre",
    nodes.doctest_block: "pre",
    nodes.math_block: "pre",
    nodes.block_quote: "blockquote",
    nodes.bullet_list: "ul",
    nodes.enumerated_list: "ol",
    nodes.list_item: "li",
    nodes.definition_list: "dl",
    nodes.term: "dt",
    nodes.definition: "dd",
    nodes.field: "div",
    nodes.line: "div",
    nodes.option_list_item: "div",
    nodes.table: "table",
    nodes.row: "tr",
    nodes.entry: "td",
}
# docutils does not know Sphinx's directives and roles. It reports each as an error that quotes
# the source, from which the text is recovered.
DIRECTIVE = re.compile(
    r"\.\. +(?P<name>[\w:.+-]+?) ?::(?P<argument>.*)(?:\n +:[\w-]+:.*)*(?P<content>(?s:.*))"
)
ROLE = re.compile(r":[\w:.+-]+:`[~!]?(.*?)(?:\s*<[^<>]*>)?`", re.DOTALL)
CODE_DIRECTIVE = re.compile(r"code|code-block|sourcecode|doctest|test(?:code|output)|ipython")
INVISIBLE_DIRECTIVE = re.compile(
    r"toctree|contents|index|highlight|todo|todolist|comment|ifconfig|raw|meta|image|auto\w+"
    r"|test(?:setup|cleanup)|(?:current)?module|\w+author|literalinclude|tabularcolumns"
)
CONDITIONAL_DIRECTIVE = "only"
TRUE_TERM = re.compile(r"html|not\s+(?!html$)[\w-]+")
ERROR_LEVEL = 3


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the document in `source`. `columns` is not used."""
    try:
        tree = _parse_tree(source, source.read_text())
        if is_draft(_extract_metadata(tree)):
            source.count_skipped(DRAFT)
            return
        markup = "".join(_render_node(source, tree, 0))
    except RecursionError as error:
        raise InputError(f"{source.name}: lists or quotes nest too deeply") from error
    document = parse_fragment(source, markup)
    document.is_text_markup = True
    for block in document.blocks:
        block.generated_anchor, block.anchor = block.anchor, ""
    yield from build_rows(source, document)


@cache
def _build_settings() -> Any:
    settings = frontend.get_default_settings(Parser)
    settings.file_insertion_enabled = False  # a document must not publish other local files
    settings.raw_enabled = False
    settings.report_level = settings.halt_level = 5  # print nothing, and never stop
    settings.syntax_highlight = "none"
    settings.line_length_limit = 10_000_000
    return settings


def _parse_tree(source: Source, text: str) -> nodes.document:
    unclosed_count = 0

    def count_unclosed_mark(message: nodes.system_message) -> None:
        nonlocal unclosed_count
        unclosed_count += "without end-string" in message.astext()
        check_unclosed_marks(source.name, unclosed_count)

    tree = utils.new_document("", _build_settings())
    tree.reporter.attach_observer(count_unclosed_mark)
    Parser().parse(text, tree)
    Substitutions(tree).apply()
    for pending in list(tree.findall(nodes.pending)):
        if pending.transform is ClassAttribute and _is_hidden_class(pending.details["class"]):
            ClassAttribute(tree, pending).apply()  # it gives the class to the next element
    return tree


def _extract_metadata(tree: nodes.document) -> dict[str, str]:
    """Return the fields before or after the title, and remove those before it, as Sphinx does."""
    fields: dict[str, str] = {}
    first_section = next(tree.findall(nodes.section), tree)
    for parent in (tree, first_section):
        skipped_types = (nodes.title, nodes.comment, nodes.target, nodes.system_message)
        first = next((node for node in parent if not isinstance(node, skipped_types)), None)
        if isinstance(first, nodes.field_list):
            for field in first.findall(nodes.field):
                fields[field[0].astext()] = field[1].astext() or "true"
            if parent is tree:
                tree.remove(first)
    return fields


def _render_node(source: Source, node: nodes.Node, level: int) -> Iterator[str]:
    if isinstance(node, nodes.Text):
        yield escape(node.astext())
    elif isinstance(node, nodes.problematic):
        yield escape(ROLE.sub(r"\1", node.astext()))
    elif isinstance(node, nodes.system_message):
        yield from _render_unparsed(source, node, level)
    elif isinstance(node, nodes.title) and isinstance(node.parent, nodes.section):
        tag = f"h{min(level, 6)}"
        yield f'<{tag} id="{escape(next(iter(node.parent["ids"]), ""))}">'
        yield from _render_children(source, node, level)
        yield f"</{tag}>"
    elif _is_content(node):
        tag = HTML_TAGS.get(type(node), "")
        yield f"<{tag}>" if tag else ""
        yield from _render_children(source, node, level + isinstance(node, nodes.section))
        yield f"</{tag}>" if tag else ""


def _render_children(source: Source, node: nodes.Node, level: int) -> Iterator[str]:
    for child in node.children:
        yield from _render_node(source, child, level)


def _is_true_for_html(condition: str) -> bool:
    """Evaluate Sphinx's `condition` with "html" as the only tag. Nested groups give False."""
    alternatives = (re.split(r"\s+and\s+", part) for part in re.split(r"\s+or\s+", condition))
    return any(all(map(TRUE_TERM.fullmatch, terms)) for terms in alternatives)


def _is_content(node: nodes.Node) -> bool:
    """Return False for a comment, a table of contents, and an element that its class hides."""
    if not isinstance(node, nodes.Element) or isinstance(node, nodes.Invisible):
        return False
    if isinstance(node, nodes.topic) and "contents" in node["classes"]:
        return False
    # As in HTML, the only text below a title is a collapsed answer.
    is_only_text = isinstance(node.parent, nodes.section) and len(node.parent) == 2
    return is_only_text or not _is_hidden_class(node["classes"])


def _is_hidden_class(classes: list[str]) -> bool:
    attributes = {"class": " ".join(classes)}
    return is_hidden(attributes) and not is_panel(attributes)


def _render_unparsed(source: Source, message: nodes.system_message, level: int) -> Iterator[str]:
    """Render the source that `message` quotes because docutils could not parse it."""
    quote = next(message.findall(nodes.literal_block), None)
    if quote is None:
        return
    text = quote.astext()
    directive = DIRECTIVE.match(text)
    if directive and directive["name"] in ("include", "literalinclude"):
        source.count_skipped(INCLUDE_DIRECTIVE)
    elif directive:
        name, argument = directive["name"], directive["argument"].strip()
        content = textwrap.dedent(directive["content"]).strip("\n")
        if CODE_DIRECTIVE.fullmatch(name):
            yield f"<pre>{escape(content)}</pre>"
        elif name == CONDITIONAL_DIRECTIVE:  # for an output format, or a tag such as "internal"
            if _is_true_for_html(argument):
                yield from _render_node(source, _parse_tree(source, content), level)
        elif not INVISIBLE_DIRECTIVE.fullmatch(name):
            # The argument may be the title of a panel, or the start of the first sentence.
            if argument.endswith("?"):
                yield "<dl><dt>" + escape(ROLE.sub(r"\1", argument)) + "</dt></dl>"
            else:
                content = f"{argument}\n\n{content}"
            yield from _render_node(source, _parse_tree(source, content), level)
    elif message["level"] >= ERROR_LEVEL and not text.startswith(".."):
        is_title = "title" in message[0].astext().lower()
        tag = f"h{min(level + 1, 6)}" if is_title else "pre"
        text = re.sub(r"(?m)^(\W)\1+$", "", text) if is_title else text
        yield f"<{tag}>{escape(text)}</{tag}>"
