"""The text of an answer, without the HTML tags that a help desk's editor added."""

import re
from html import unescape

BLOCK_TAGS = frozenset(
    "address article blockquote br caption dd details div dl dt figcaption figure h1 h2 h3 h4 h5 "
    "h6 hr li ol p pre section summary table tbody td tfoot th thead tr ul".split()
)
INLINE_TAGS = frozenset(
    "a abbr b button center code del em font i iframe img ins kbd mark s script small span strong "
    "style sub sup tt u video".split()
)
VOID_TAGS = frozenset("br col hr img input source wbr".split())
OFTEN_UNCLOSED_TAGS = VOID_TAGS | {"li", "p", "td", "th", "tr"}

# Patterns match Markdown code first, because markup that is quoted as code is part of the text.
CODE = r"```.*?```|`[^`\n]+`"
COMMENT = r"<!--(?:(?!<!--).)*?-->"
TAG = r"<(?P<slash>/?)(?P<name>[a-z][\w:-]*)(?P<attributes>\s[^<>]*)?/?>"
TOKEN = re.compile(
    rf"(?P<code>{CODE})|(?P<comment>{COMMENT})"
    r"|<(?P<raw_tag>script|style)\b[^<>]*>[^<]*</(?P=raw_tag)>"
    rf"|{TAG}|(?P<entity>&#?\w+;)",
    re.IGNORECASE | re.DOTALL,
)
CLOSING_TAG = re.compile(r"</([\w:-]+)\s*>")


def strip_html(answer: str) -> str:
    """Return `answer` without its HTML. Other angle brackets, as in `List<String>`, stay."""
    if "<" not in answer and "&" not in answer:
        return answer
    closed_tags = set(CLOSING_TAG.findall(answer.lower()))
    if closed_tags.isdisjoint(BLOCK_TAGS) and closed_tags.isdisjoint(INLINE_TAGS):
        closed_tags.clear()  # XML, such as a sample configuration, is text

    def replace_token(token: re.Match[str]) -> str:
        if token["entity"]:
            return unescape(token[0])
        if not token["name"]:
            return token["code"] or ""
        name = token["name"].lower()
        is_type_parameter = token["name"] == name.title()  # as in `Box<P>`
        if name in closed_tags or (name in OFTEN_UNCLOSED_TAGS and not is_type_parameter):
            return "\n" if name in BLOCK_TAGS else ""
        return token[0]

    text = TOKEN.sub(replace_token, answer)
    return answer if text == answer else re.sub(r"\n\s+", "\n", text.replace("\xa0", " ")).strip()
