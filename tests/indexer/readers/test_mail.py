import mailbox
from email.message import EmailMessage

import pytest

from esrerank.indexer.readers import read_rows

from .helpers import build_eml, build_message, get_pairs

QUESTION = build_message("[help] How do I pay?", "I cannot find it.", Message_ID="<1@example.org>")


def build_reply(body, **headers):
    return build_message("Re: [help] How do I pay?", body, In_Reply_To="<1@example.org>", **headers)


def test_a_thread_is_one_entry_whose_answer_is_its_replies(read):
    messages = [
        QUESTION,
        build_message("=?utf-8?q?Caf=C3=A9=3F?=", "Unanswered"),
        build_reply("By card.", Message_ID="<2@example.org>"),
        build_reply("By card.", Message_ID="<2@example.org>"),
        build_message("Solved", "Or cash.", References="<2@example.org>\n <lost@example.org>"),
        build_message("RE: How do I pay?", "From Monday on.\n>From the café."),
    ]
    rows = read("list.mbox", "".join(messages))
    answer = "By card.\n\nOr cash.\n\nFrom Monday on.\nFrom the café."
    assert get_pairs(rows) == [("How do I pay?", answer), ("Café?", "")]
    assert not any("@" in row.id or row.extra for row in rows)


def test_code_in_a_reply_is_no_quote(read):
    code = "Run:\n\n    >>> pay()\n\nor\n\n    cat bill \\\n    | pay"
    (row,) = read("list.mbox", QUESTION + build_reply(f"> I cannot \\\n> find it.\n\n{code}"))
    assert row.answer == code


def test_a_thread_keeps_its_id_as_it_grows_or_loses_its_start(read):
    mailboxes = (
        QUESTION,
        QUESTION + build_reply("By card."),
        build_reply("By card.") + QUESTION,
        build_reply("Cash."),
    )
    assert len({row.id for messages in mailboxes for row in read("list.mbox", messages)}) == 1


@pytest.mark.parametrize(
    "body",
    [
        "On 1 Jan 2024, The List\n<list@example.org> wrote:\n> I cannot\n> find it.\n\nBy card.",
        "list@example.org writes:\n\n> I cannot find it.\n\nBy card.",
        "On 1 Jan 2024, The List wrote:\n| I cannot\n|\n| find it.\n\nBy card.",
        "Die Liste schrieb:\n: I cannot find it.\n\nBy card.",
        "The List writes:\n\n    List> I cannot find it.\n\nBy card.",
        "   > I cannot find it.\nBy card.\n\n\t[[alternative HTML version deleted]]",
        "By card.\nAn HTML attachment was scrubbed...\nURL: <http://example.org/a>",
        "By card.\n\n" + "-" * 60 + "\nTo unsubscribe, e-mail: list@example.org",
        "By card.  \n\n--  \nThe help desk",
        "By card.\n\n-----Original Message-----\nI cannot find it.",
        "By card.\n\nFrom: list@example.org\nSent: Monday\n\nI cannot find it.",
        "By card.\n" + "_" * 47 + "\nThe help list",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_quotes_and_signatures_are_dropped(read, body, line_end):
    assert (
        read("list.mbox", (QUESTION + build_reply(body)).replace("\n", line_end))[0].answer
        == "By card."
    )


def test_prompts_and_tables_are_not_taken_for_quotes(read):
    body = "sqlite> select 1;\n# as root\n| a | b |"
    assert read("list.mbox", QUESTION + build_reply(body))[0].answer == body


def test_an_html_reply_is_read_in_its_own_charset(read):
    html = build_reply(
        "<p>Café.</p><blockquote>Where?</blockquote>", Content_Type="text/html; charset=latin-1"
    )
    assert read("list.mbox", html.encode("latin-1"))[0].answer == "Café."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (QUESTION.replace("\n", "\r"), "got CR alone"),
        ("Subject: Why?\n", "line 1: an mbox starts with a 'From ' line"),
        (
            QUESTION + build_reply("a", Content_Type="text/plain; charset=odd"),
            "line 8: the message",
        ),
        (build_reply("+2AA-", Content_Type="text/plain; charset=utf-7"), "surrogates"),
    ],
)
def test_a_bad_message_is_reported_with_its_line(read_error, text, cause):
    assert cause in read_error("list.mbox", text)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("It prints:\n> LOCK 12\n-- \nThe rider", "It prints:\n> LOCK 12"),
        ("Above\n" + "_" * 30 + "\nBelow", "Above\n\nBelow"),
        ("LOCK 12\n" + "_" * 47 + "\nHelp mailing list", "LOCK 12"),
        (
            "See:\n-----Original Message-----\nFrom: a@example.org\nSent: Monday\nTo: b\n\nLOCK 12",
            "See:\n\nLOCK 12",
        ),
    ],
)
def test_the_first_message_is_the_question_body(read, body, expected):
    opening = build_message("Lock", body, Message_ID="<1@example.org>")
    (row,) = read("list.mbox", opening + build_reply("Charge it."))
    assert (row.question_body, row.answer) == (expected, "Charge it.")


def test_a_body_in_several_parts_is_read_whole_without_attachments(read):
    message = EmailMessage()
    message["Subject"] = "Lock"
    message.set_content("Before.")
    message.add_attachment(b"\0", "image", "png", disposition="inline")
    message.add_attachment("After.", disposition="inline")
    message.add_attachment("Attached.", filename="log.txt")
    assert read("a.eml", bytes(message))[0].question_body == "Before.\n\nAfter."


def test_an_undecodable_first_message_keeps_its_entry(read, warnings):
    rows = read("list.mbox", build_message("Lock", "a", Content_Type="text/plain; charset=odd"))
    assert get_pairs(rows) == [("Lock", "")]
    assert "the message's text is skipped" in warnings[0]


def test_a_maildir_gives_threads_in_date_order_without_drafts_or_trash(tmp_path, warnings):
    def add_reply(target, body, day, flags=""):
        date = f"{day} Jan 2024 10:00:00 +0000"
        text = build_eml("Re: Lock", body, In_Reply_To="<1@example.org>", Date=date)
        message = mailbox.MaildirMessage(text)
        message.set_subdir("cur")
        message.set_flags(flags)
        target.add(message)

    inbox = mailbox.Maildir(tmp_path / "mail")
    inbox.add(build_eml("Lock", "LOCK 12", Message_ID="<1@example.org>"))
    add_reply(inbox.add_folder("Sent"), "Second.", 3)
    add_reply(inbox, "First.", 2, "S")
    add_reply(inbox, "Unsent.", 4, "DS")
    add_reply(inbox, "Deleted.", 5, "ST")
    add_reply(inbox.add_folder("Drafts"), "Unsent too.", 6)
    (row,) = read_rows(tmp_path / "mail", on_warning=warnings.append)
    assert (row.question, row.question_body, row.answer) == ("Lock", "LOCK 12", "First.\n\nSecond.")
    assert "skipped 3 draft, private, deleted or spam messages" in warnings[0]


def test_eml_files_form_the_thread_that_an_mbox_gives(read, read_directory):
    messages = [QUESTION, build_reply("By card.")]
    files = {f"{index}.eml": text.partition("\n")[2] for index, text in enumerate(messages)}
    entries = read_directory(files)
    (row,) = read("list.mbox", "".join(messages))
    assert entries == {row.id: ("How do I pay?", "By card.")}


def test_separator_in_a_pasted_log_does_not_end_the_opening_message(read):
    log = "\n--\n".join(f"error {number}\n" * 20 for number in range(2)).strip()
    messages = [
        build_message("Signed", f"{log}\n-- \nSupport desk"),
        build_message("Unsigned", log),
    ]
    assert [row.question_body for row in read("list.mbox", "".join(messages))] == [log, log]
