"""Extract the text that the sender of a message wrote, without quotes and signatures."""

import re
from email.message import EmailMessage, MIMEPart
from typing import cast

from ..html_tree import drop_elements, parse_visible_html, render_text
from ..row import to_text

SIGNATURE_XPATH = ".//*[contains(@class, 'gmail_signature') or @class='moz-signature']"
QUOTE_XPATH = ".//blockquote | .//*[contains(@class, 'gmail_quote') or @class='moz-cite-prefix']"
FLAGS = re.MULTILINE | re.VERBOSE | re.IGNORECASE
# Nothing after one of these lines is content.
FOOTER_START = re.compile(
    r"""^(?:
        _{20,}\n.*\blist\b                              # a list's footer
        | -{3,}[ ]?next[ ]part                           # an attachment, in a list's archive
        | Sent[ ]from[ ]my[ ].{,30}$ | Get[ ]Outlook[ ]for[ ]
        | -{5}BEGIN[ ]PGP[ ]SIGNATURE
        | (?:[-=*~]{10,}\n+)?(?:                          # what a list's server appends
            To[ ]unsubscribe(?:[ ]from[ ]this[ ](?:list|group)|,[ ]e-mail:)
            | You[ ]received[ ]this[ ]message[ ]because[ ]you[ ]are[ ]subscribed
        )
    )""",
    FLAGS,
)
SIGNATURE_START = re.compile(r"^--$", re.MULTILINE)
MAX_SIGNATURE_LINES = 15
# The rest of a reply, after one of these lines, is the earlier message.
EARLIER_MESSAGE_START = re.compile(
    r"^(?: _{20,}$ | -{3,}[ ]?Original[ ]Message | From:.*\n(?:Sent|Date): )", FLAGS
)
# The headers of a forwarded message, which name its sender and its recipients.
FORWARDED_HEADERS = re.compile(
    r"""^(?: _{20,}$ | -{3,}[ ]?(?:Original|Forwarded)[ ]Message[ ]?-*$
        | (?:[> ]*(?:From|Sent|Date|To|B?Cc|Reply-To|Subject):.*(?:\n[ \t]+\S*@.*)*(?:\n|\Z)){3,}
    )""",
    FLAGS,
)
WROTE = "wrote|writes|schrieb|écrit|escribió|escreveu|scritto|schreef|skrev|napisał|пишет"
QUOTE_MARK = r"[ \t]*(?:[|:}#%!]|[A-Za-z]{,12}>)"
# "On Monday, A wrote:", which clients wrap when it is long.
ATTRIBUTION = re.compile(
    r"^On .{,40}\d.{,200}(?:\n.{,200})?\bwrote:$"
    rf"|^.{{,200}}\b(?:{WROTE})\b.{{,200}}:$(?=\n+{QUOTE_MARK})",
    re.MULTILINE,
)
# An indented ">>>" is Python's prompt. A "|" may also continue a command, or frame a table's row.
QUOTED_LINE = r"(?![ \t]+>>> )[ \t]*>.*|(?<!\\\n)[ \t]*\|(?:.*[^|\n])?"
SERVER_NOTICES = (
    r"[ \t]*\[+(?:alternative HTML version deleted|Non-text portions of this message.*"
    r"|.{,40}attachments? (?:removed|deleted|stripped).*)\]+"
    r"|An? .{,30}(?:attachment|text) was scrubbed\.\.\."
    r"(?:\n(?:Name|Type|Size|Desc|U(?:RL|rl)) ?:.*)*"
    r"|-{5}BEGIN PGP SIGNED MESSAGE-{5}(?:\nHash:.*)?"
)


def extract_opening_text(location: str, message: EmailMessage) -> str:
    """Return the text of `message`, the first of a thread. Errors start with `location`.

    Quoted and forwarded text stays, since no other message of the thread contains it.
    """
    text = _decode_body(location, message, SIGNATURE_XPATH)
    # Pasted logs have `--` lines too, so only a short last block is a signature.
    *blocks, last_block = SIGNATURE_START.split(text)
    if blocks and len(last_block.strip().splitlines()) <= MAX_SIGNATURE_LINES:
        text = "--".join(blocks)
    return _remove_lines(FORWARDED_HEADERS.sub("", text), [SERVER_NOTICES])


def extract_reply_text(location: str, message: EmailMessage) -> str:
    """Return the text of the reply `message`, without quotes. Errors start with `location`."""
    text = _decode_body(location, message, f"{QUOTE_XPATH} | {SIGNATURE_XPATH}")
    text = SIGNATURE_START.split(text, maxsplit=1)[0]
    text = EARLIER_MESSAGE_START.split(text, maxsplit=1)[0]
    patterns = [QUOTED_LINE, SERVER_NOTICES]
    # Other marks also start prompts and comments, so they count only after an attribution.
    for attribution in ATTRIBUTION.finditer(text):
        if mark := re.compile(rf"\n+({QUOTE_MARK})").match(text, attribution.end()):
            patterns.append(f"{re.escape(mark[1])}.*")
    return _remove_lines(ATTRIBUTION.sub("", text), patterns)


def _decode_body(location: str, message: EmailMessage, excluded_xpath: str) -> str:
    """Return the body as text, up to its footer."""
    for subtype in ("plain", "html"):  # some senders leave the plain alternative empty
        parts = _list_body_parts(message, subtype)
        if text := "\n\n".join(
            _decode_part(location, part, excluded_xpath) for part in parts
        ).strip():
            return FOOTER_START.split(text, maxsplit=1)[0]
    return ""


def _list_body_parts(message: EmailMessage, subtype: str) -> list[MIMEPart]:
    """Some clients divide the body into several parts, around each inline image."""
    body = message.get_body((subtype,))
    if body is None:
        return []
    for container in message.walk():
        if container.get_content_type() == "multipart/mixed":
            parts = list(container.iter_parts())
            if body in parts:
                return [
                    part
                    for part in parts
                    if part.get_content_type() == body.get_content_type()
                    and (part is body or not (part.is_attachment() or part.get_filename()))
                ]
    return [body]


def _decode_part(location: str, body: MIMEPart, excluded_xpath: str) -> str:
    payload = cast(bytes, body.get_payload(decode=True))
    text = to_text(payload.decode(body.get_content_charset("utf-8"), "replace"))
    if body.get_content_subtype() == "html":
        root = parse_visible_html(location, text)
        drop_elements(root, excluded_xpath)
        text = render_text(root)
    return "\n".join(map(str.rstrip, text.split("\n")))


def _remove_lines(text: str, patterns: list[str]) -> str:
    alternatives = "|".join(dict.fromkeys(patterns))
    text = re.sub(rf"(?m)^(?:{alternatives})$", "", text)
    return re.sub(r"\n{3,}", "\n\n", text).strip()
