"""The ways in which Markdown, text and HTML pages write their questions."""

import json

import pytest

from esrerank.indexer.readers import compute_text_digest

from .helpers import get_pairs

FAQ = [
    ("How do I pay?", "By card."),
    ("Is a helmet included?", "Yes, in three sizes."),
    ("Do you take cash?", "Only at the harbour."),
]


def format_faq(style, faq=FAQ):
    return "".join(style.format(q=q, a=a, n=n) for n, (q, a) in enumerate(faq, 1))


def build_page(body, title="FAQ"):
    menu = '<div class="menu"><a href="a.html">Home</a> <a href="b.html">Why us?</a></div>'
    end = '<div class="end"><h4>Still have questions?</h4><p>Call.</p><h5>Follow us</h5>Here</div>'
    return f"<title>{title}</title><body>{menu}<h1>{title}</h1><div>{body}</div>{end}"


TEXT_STYLES = [
    "Q: {q}\nA: {a}\n",
    "Q: {q} A: {a}\n",
    "Q{n}. {q}\n\nAns. {a}\n\n",
    "Question {n}:\n{q}\n\nAnswer:\n{a}\n\n",
    "Frage: {q}\nAntwort: {a}\n\n",
    "Q: {q}\n{a}\n\n",
    "Q:  {q}\n\nA:\n    {a}\n" + "=" * 20 + "\n",
    "Q: {q}\nA: {a}\n---\n",
    "{q}\n{a}\n",
    "{q} {a}\n",
    "{q}\n{a}\n\n",
    "{q}\n\n\t{a}\n\n",
    "{n}. {q}\n   {a}\n",
    "{n}) {q} {a}\n",
    "2.{n} {q}\n\n    {a}\n\n",
    "- {q}\n  {a}\n",
]
MARKDOWN_STYLES = [
    "**{q}**\n\n{a}\n\n",
    "**{q}**  \n{a}\n\n---\n\n",
    "**{q}**\\\n{a}\n\n",
    "**{q}** {a}\n\n",
    "**{q}**<br>\n{a}\n\n",
    "__{n}. {q}__\n\n> {a}\n\n",
    "*{q}*\n\n{a}\n\n[Back to top](#faq)\n\n",
    "**Q:** {q}\n\n**A:** {a}\n\n",
    "**Q**: *{q}*\n**A**: {a}\n\n",
    "* **Q:** {q}\n* **A:** {a}\n\n",
    "- **{q}**\n\n    {a}\n\n",
    "{n}. **{q}**\n   {a}\n",
    "> {q}\n\n{a}\n\n",
    "> **Q:** {q}\n>\n> **A:** {a}\n\n",
    '<details>\n<summary>Q: {q}</summary>\n<div markdown="1">\n\nA: {a}\n\n</div>\n</details>\n',
    "> ### {q}\n\n{a}\n\n",
    "1. ### {q}\n   {a}\n",
    "### Question {n}\n\n{q}\n\n### Answer\n\n{a}\n\n",
    "{q}\n: {a}\n\n",
    "###{q}\n{a}\n",
    "<details><summary>\n\n### {q}\n\n</summary>\n\n{a}\n</details>\n",
    '<h3 id="q{n}">\n{q}\n</h3>\n\n{a}\n\n',
    "<b>{q}</b><br>\n{a}\n\n",
    "<details><summary><b>{q}</b></summary>{a}</details>\n",
    "<details>\n  <summary>❓ {q}</summary>\n  <br>\n\n  {a}\n\n</details>\n\n",
    "<dl><dt>{q}</dt>\n<dd>{a}</dd></dl>\n",
    '??? question "{q}"\n\n    {a}\n\n',
    "::: details {q}\n{a}\n:::\n\n",
    '{{{{< details title="{q}" >}}}}\n{a}\n{{{{< /details >}}}}\n\n',
    '  <Accordion icon="x" title="{q}">\n    {a}\n  </Accordion>\n\n',
    '<Accordion title="{q}">{a}</Accordion>\n',
    "| {q} | {a} |\n",
]
HTML_STYLES = [
    "<h3>{q}</h3><p>{a}</p>",
    '<h3><a href="/faq/{n}">{q}</a></h3><p>{a}</p>',
    '<h2>{n}. {q}<a class="hash" href="#q{n}">#</a></h2>{a}',
    "<section><span>0{n}</span><h3>{q}</h3><p>{a}</p></section>",
    "<p><strong>{q}</strong></p><p>{a}</p>",
    "<p><b>{q}</b><br>{a}</p>",
    "<p><b>{q}</b> {a}</p>",
    "<p><b>{n}. </b> <b>{q}</b> {a}</p>",
    "<p><b>Q:</b> {q}</p><p><b>A:</b> {a}</p>",
    "<b>Q: {q}</b><br>A: {a}<br><br>",
    "<p>{q}</p><p>{a}</p>",
    "<details><summary><span>0{n}</span><span>{q}</span></summary>{a}</details>",
    "<div><span>Q</span>{q}</div><div><span>A</span>{a}</div>",
    '<div><span class="faq-q">{q}</span><p>{a}</p></div>',
    '<p><span style="font-weight: 700">{q}</span> {a}</p>',
    '<h3>{q}</h3><h3 class="answer">{a}</h3>',
    "<dl><dt>Q</dt><dd>{q}</dd><dt>A</dt><dd>{a}</dd></dl>",
    "<ol><li><em>{q}</em><p>{a}</p></li></ol>",
    "<dl><dt>{q}</dt><dd>{a}</dd></dl>",
    "<details><summary>{q}<span>+</span></summary>{a}</details>",
    "<details><summary><h3>{q}</h3></summary><p>{a}</p></details>",
    '<button class="x">{q}<i class="material-icons">expand_more</i></button><p hidden>{a}</p>',
    '<div><h2><button aria-expanded="false">{q}</button></h2><div id="c{n}">{a}</div></div>',
    '<div><input type="checkbox"><label>{q}</label><div>{a}</div></div>',
    '<div><div class="top"><span>{q}</span><span>+</span></div><div class="rest">{a}</div></div>',
    '<ul><li><a href="#c{n}">{q}</a><div id="c{n}">{a}</div></li></ul>',
    '<div><a href="#" class="x">{q}</a><div>{a}</div></div>',
    '<div><span class="t">{q}</span><span class="u">{a}</span></div>',
    "<faq-question>{q}</faq-question><faq-answer>{a}</faq-answer>",
    "<table><tr><td>{n}.</td><td><b>{q}</b></td></tr><tr><td></td><td>{a}</td></tr></table>",
    "<table><tr><td>{q}</td><td>{a}</td></tr></table>",
]


@pytest.mark.parametrize("name", ["faq.txt", "faq.md", "FAQ"])
@pytest.mark.parametrize("style", TEXT_STYLES)
def test_plain_text_gives_its_questions(read, warnings, name, style):
    assert (
        get_pairs(read(name, "Otter Bikes FAQ\n\nWelcome, rider.\n\n" + format_faq(style))) == FAQ
    )
    assert warnings == []


@pytest.mark.parametrize("style", TEXT_STYLES + MARKDOWN_STYLES)
def test_markdown_gives_its_questions_and_their_section(read, style):
    rows = read("faq.md", "# Help\n\nWelcome.\n\n## Rentals\n\n" + format_faq(style))
    assert get_pairs(rows) == FAQ
    assert {(row.id, row.extra["section"]) for row in rows} == {("", "Rentals")}


@pytest.mark.parametrize("title", ["FAQ", "Otter Bikes"])
@pytest.mark.parametrize("style", HTML_STYLES)
def test_a_web_page_gives_its_questions_and_nothing_around_them(read, style, title):
    assert get_pairs(read("help.html", build_page(format_faq(style), title))) == FAQ


@pytest.mark.parametrize(
    ("name", "style"),
    [
        ("faq.txt", "Q: {q}\nA: {a}\n"),
        ("faq.txt", "{n}. {q}\n\n   {a}\n\n"),
        ("faq.md", "**{q}**\n\n{a}\n\n"),
        ("faq.md", "<details><summary>{q}</summary>\n\n{a}\n\n</details>\n\n"),
        ("faq.html", "<h3>{q}</h3><p>{a}</p>"),
        ("faq.html", '<div class="a">{q}</div><div class="b">{a}</div>'),
    ],
)
def test_a_statement_in_the_style_of_the_questions_is_one_too(read, name, style):
    faq = [*FAQ[:2], ("The lock will not open", "Shake it."), FAQ[2]]
    assert get_pairs(read(name, format_faq(style, faq))) == faq


@pytest.mark.parametrize(
    ("style", "answer"),
    [
        ("{n}. {q}\n\n{a}\n\n", "Do this:\n\n1. Open the app.\n2. Pay.\n3. Ride."),
        ("**{q}**\n\n{a}\n\n", "Thus.\n\n**On Linux**\n\nSo.\n\n**Note: it is slow.**\n\nWait."),
        ("**{q}**\n\n{a}\n\n", "Thus.\n\nIs that all?\n\nYes.\n\nReally?\n\nYes."),
        ("**{q}**\n\n{a}\n\n", "Thus:\n\n```\n**Why?**\n# no heading\n```"),
        ("**{q}**\n\n{a}\n\n", "#### On Linux\n\nThus."),
        ("<details><summary>{q}</summary>\n\n{a}\n\n</details>\n\n", "# Step\n\nThus."),
        ("### {q}\n\n{a}\n\n", "**Why?**\n\nSo.\n\n**When?**\n\nNow.\n\nQ: How?\nA: Thus."),
        ("**{q}**\n\n{a}\n\n", "**Yes, at any time.**\n\nUse the app."),
        ("**{q}**\n\n{a}\n\n", "Thus.\n\n**Do not lend your card to others.**\n\nIt is yours."),
        ("{q}\n{a}\n\n", "Check these:\n\nIs it on?\nIs it charged?\n\nIf so, call us."),
        ("Q: {q}\nA: {a}\n\n", "Why not?\nIt is easy:\n\n    pay --now"),
    ],
)
def test_what_looks_like_a_question_within_an_answer_stays_there(read, style, answer):
    faq = [(FAQ[0][0], answer), *FAQ[1:]]
    assert get_pairs(read("faq.md", "## Rentals\n\n" + format_faq(style, faq))) == faq


def test_numbered_checks_within_an_answer_stay_there(read):
    faq = [*FAQ, ("Is it stuck?", "Check:\n1. Is it on?\nPress it.\n2. Is it new?\nUpdate it.")]
    assert get_pairs(read("faq.txt", format_faq("{n}. {q}\n{a}\n\n", faq))) == faq


def test_a_question_may_stand_right_below_its_sections_title(read):
    more = [(f"Is bike {number} free?", "No.") for number in range(3)]
    style = "{q}\n{a}\n\n"
    rows = read("faq.txt", f"Paying\n{format_faq(style)}Riding:\n{format_faq(style, more)}")
    assert get_pairs(rows) == FAQ + more


def test_an_answer_may_lack_the_label_that_the_others_have(read):
    text = format_faq("Q: {q}\n{a}\n\n", FAQ[:1]) + format_faq("Q: {q}\nA: {a}\n\n", FAQ[1:])
    assert get_pairs(read("faq.txt", text)) == FAQ


def test_questions_that_begin_alike_and_are_answered_in_code_are_no_table_of_contents(read):
    question = "How do I install the command line tool for renting bikes on {}?"
    faq = [(question.format(name), f"```\nget {name}\n```") for name in ("BSD", "Linux", "macOS")]
    assert get_pairs(read("faq.md", format_faq("**{q}**\n\n{a}\n\n", faq))) == faq


@pytest.mark.parametrize(
    ("header", "row", "section"),
    [
        ("| Question | Answer |\n|---|---|\n", "| {q} | {a} |\n", None),
        ("| No | Question | Answer |\n| - | :- | - |\n", "| {n} | {q} | {a} |\n", None),
        ("| Topic | Question | Answer |\n|---|---|---|\n", "| Bikes | {q} | {a} |\n", "Bikes"),
    ],
)
def test_a_markdown_table_may_name_its_columns(read, header, row, section):
    faq = [*FAQ, ("Lock stuck", "Shake it.")]
    rows = read("faq.md", "# FAQ\n\n" + header + format_faq(row, faq))
    assert get_pairs(rows) == faq
    assert {row.extra.get("section") for row in rows} == {section}


@pytest.mark.parametrize(
    ("markup", "entries"),
    [
        ("<h3>Refunds</h3>Soon.<h4>Sales</h4>Never.", [("Refunds", "Soon."), ("Sales", "Never.")]),
        ("<h2>Opening hours</h2>All day.<h2>Gear</h2>", [("Opening hours", "All day.")]),
        ("<h3>Questions</h3>Write to us.", [("Questions", "Write to us.")]),
        ("<h3>How?</h3><p>Press <button>Join</button> now.", [("How?", "Press Join now.")]),
        (
            "<h3>How much?</h3><table><tr><th>Plan<th>Lock?<tr><td>Day<td>yes</table>",
            [("How much?", "Plan | Lock?\nDay | yes")],
        ),
    ],
)
def test_no_text_is_lost_between_a_web_pages_questions(read, markup, entries):
    style = "<h3>{q}</h3><p>{a}</p>"
    body = format_faq(style, FAQ[:1]) + markup + format_faq(style, FAQ[1:])
    assert get_pairs(read("faq.html", build_page(body))) == [FAQ[0], *entries, *FAQ[1:]]


def test_a_question_that_is_omitted_for_lack_of_text_is_reported(read, warnings):
    body = format_faq("<h3>{q}</h3><p>{a}</p>") + '\n<h3>Where is it?</h3><img src="map.png">'
    assert get_pairs(read("faq.html", build_page(body))) == FAQ
    (warning,) = warnings
    assert "line 2: 'Where is it?' has no text below it" in warning


@pytest.mark.parametrize("line", ["## {q}", "Q: {q}"])
def test_a_terminals_color_codes_hide_no_question(read, line):
    assert get_pairs(read("faq.md", format_faq(f"\x1b[1;32m{line}\x1b[0m\n{{a}}\n\n"))) == FAQ


def test_steps_that_two_answers_share_are_no_table_of_contents(read):
    faq = [(f"Error {number}", "1. Stop.\n2. Start again.") for number in range(2)]
    assert get_pairs(read("faq.md", format_faq("## {q}\n\n{a}\n\n", faq))) == faq


def test_a_text_file_within_a_web_page_is_split(read):
    assert get_pairs(read("faq.html", "<pre>" + format_faq("Q: {q}\nA: {a}\n\n"))) == FAQ


def test_a_heading_within_an_accordions_item_is_part_of_its_answer(read):
    style = "<div><button>{q}</button><div><h2>In short</h2><p>{a}</p></div></div>"
    rows = read("faq.html", build_page(format_faq(style)))
    assert get_pairs(rows) == [(question, f"In short\n\n{answer}") for question, answer in FAQ]


def test_statements_as_headings_are_not_split_at_what_their_text_asks(read):
    text = "**What happened?**\n\nThis.\n\n**What now?**\n\nThat.\n\nStill stuck?\n\nCall."
    faq = [(f"Error {number}", text) for number in range(3)]
    assert get_pairs(read("faq.md", format_faq("## {q}\n\n{a}\n\n", faq))) == faq


@pytest.mark.parametrize(
    ("name", "contents", "style"),
    [
        ("faq.txt", "{n}. {q}\n", "\n{n}. {q}\n\n{a}\n"),
        ("faq.md", "- [{q}](#q{n})\n", "\n**{q}**\n\n{a}\n"),
        ("faq.md", "- [{q}](#q{n})\n", "\n## {q}\n\n{a}\n"),
        ("faq.html", '<p><a href="#q{n}">{q}</a></p>', '<p id="q{n}"><b>{q}</b><p>{a}'),
    ],
)
def test_a_table_of_contents_is_skipped(read, warnings, name, contents, style):
    heading = "<h2>Contents</h2>" if name == "faq.html" else "## Contents\n\n" * (name == "faq.md")
    assert get_pairs(read(name, heading + format_faq(contents) + format_faq(style))) == FAQ
    assert not warnings


@pytest.mark.parametrize(
    ("name", "title", "style"),
    [
        ("faq.txt", "{}\n\n", "Q: {q}\nA: {a}\n\n"),
        ("faq.txt", "{}\n\n", "{q}\n{a}\n\n"),
        ("faq.html", '<h2 class="group">{}</h2>', "<h2>{q}</h2>{a}"),
        ("faq.md", "<details><summary>{}</summary>\n", "<details>\n<summary>{q}</summary>{a}\n"),
        ("faq.md", "**{}**\n\n", "**{q}**\n\n{a}\n\n"),
        ("faq.html", '<div class="group">{}</div>', "<details><summary>{q}</summary>{a}</details>"),
    ],
)
def test_a_title_that_is_no_heading_is_a_section_too(read, name, title, style):
    parts = title.format("Rentals"), format_faq(style, FAQ[:2]), title.format("Payment")
    rows = read(name, "".join(parts) + format_faq(style, FAQ[2:]))
    assert get_pairs(rows) == FAQ
    assert [row.extra["section"] for row in rows] == ["Rentals", "Rentals", "Payment"]


def test_a_question_may_be_wrapped_over_several_lines(read):
    question = "How do I pay for a bike that I have rented on behalf of\n   Someone else?"
    faq = [(question, "By card."), *FAQ[1:]]
    rows = read("faq.txt", format_faq("{n}. {q}\n\n   {a}\n\n", faq))
    assert get_pairs(rows) == [(" ".join(question.split()), "By card."), *FAQ[1:]]


def test_a_question_that_is_commented_out_is_not_published(read):
    hidden = "<!--\n**Is it free?**\n\nSoon.\n-->\n\n"
    assert get_pairs(read("faq.md", hidden + format_faq("**{q}**\n\n{a}\n\n"))) == FAQ


def test_a_split_page_has_ids_of_its_path_and_anchors(read):
    body = (
        '<h3 id="pay">How do I pay?</h3>By card.<a name="helmet"></a><h3>A helmet?</h3>Yes.'
        '<div id="cash"><h3>Cash?</h3>No.</div><h3>Is it far?</h3>No.<h3>Is it far?</h3>Yes.'
        '<h3 id="pay">And then?</h3>Ride.'
    )
    rows = read("faq.html", f'<div id="all">{body}</div>')
    repeats = [f"is-it-far-{compute_text_digest(f'Is it far? {a}')[:8]}" for a in ("No.", "Yes.")]
    names = ["pay", "helmet", "cash", *repeats, "and-then"]
    assert [row.id for row in rows] == [f"faq#{name}" for name in names]
    assert [row.extra.get("anchor") for row in rows] == [*names[:3], None, None, None]


def test_questions_that_only_json_ld_gives_are_read(read):
    entities = [{"name": q, "acceptedAnswer": {"text": f"<p>{a}</p>"}} for q, a in FAQ]
    data = json.dumps({"@graph": [{"@type": "FAQPage", "mainEntity": entities}]})
    markup = f'<title>Bikes</title><script type="application/ld+json">{data}</script><div id="app">'
    assert get_pairs(read("index.html", markup)) == FAQ


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("How does renting work?", format_faq("<h2>{q}</h2><p>{a}</p>")),
        ("Renting", format_faq("<h2>Step {n}</h2><p>{a}</p>") + "<h2>What next?</h2><p>Ride.</p>"),
        ("FAQ", format_faq('<dt><a href="{n}.html#a">{q}</a></dt>')),
        ("FAQ", format_faq('<p><a href="{n}.html">{q}</a></p>')),
    ],
)
def test_a_page_that_is_no_faq_stays_whole(read, title, body):
    (row,) = read("page.html", f"<title>{title}</title>{body}")
    assert (row.id, row.question) == ("page", title)


def test_an_article_keeps_its_entry_beside_those_of_its_faq_section(read):
    article = "<title>Renting</title><p>" + "Ride on. " * 100 + "<h2>FAQ</h2>"
    whole, *rest = read("renting.html", article + format_faq("<h3>{q}</h3><p>{a}</p>"))
    assert (whole.id, whole.question, get_pairs(rest)) == ("renting", "Renting", FAQ)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("faq.html", "<title>Help</title>" + format_faq("<h3>{q}</h3><p>{a}</p>")),
        ("faq.md", "# Help\n\n" + format_faq("## {q}\n\n{a}\n\n")),
    ],
)
def test_split_never_keeps_a_page_whole(read, name, text):
    (row,) = read(name, text, split="never")
    assert (row.id, row.question) == ("faq", "Help")
    assert all(question in row.answer and answer in row.answer for question, answer in FAQ)


def test_long_text_outside_the_questions_is_an_entry(read):
    text = "# Help\n\n" + "Ride on. " * 100 + "\n\n## Contact\n\nCall us.\n"
    opening = ("Help", ("Ride on. " * 100).strip())
    assert get_pairs(read("faq.md", text)) == [opening, ("Contact", "Call us.")]


def test_an_entry_that_is_full_of_questions_is_reported(read, warnings):
    read("faq.md", "## Anything else?\n\n" + format_faq("{q}\n{a}\n\n", [*FAQ, ("Why?", "So.")]))
    assert "holds 4 more questions" in warnings[0]


def test_an_article_that_is_full_of_questions_is_reported_and_the_remedy_splits_it(read, warnings):
    faq = [*FAQ, ("Why?", "So.")]
    markup = "<title>Renting</title><p>" + "Ride on. " * 100 + format_faq("<h3>{q}</h3>{a}", faq)
    assert len(read("renting.html", markup)) == 1
    assert "put 'FAQ' in its title or its file's name" in warnings[0]
    opening = ("Renting", ("Ride on. " * 100).strip())
    assert get_pairs(read("renting-faq.html", markup)) == [opening, *faq]


@pytest.mark.parametrize(
    "text",
    [
        "Bikes are rented by the hour.\n\nRide on.\n",
        "Rentals\n\n1. Why?\n2. How?\n3. When?\n\n"
        "Paying\n\n1. Cash?\n2. Card?\n3. Both?\n\nOther things.\n",
    ],
)
def test_a_text_without_answered_questions_is_refused_with_remedy_that_works(
    read, read_error, text
):
    assert "pass --split never" in read_error("notes.txt", text)
    assert get_pairs(read("notes.txt", text, split="never")) == [("notes", text.strip())]


def test_a_template_is_not_taken_for_its_questions(read_error):
    text = (
        "{% for item in site.data.faq %}\n## {{ item.question }}\n{{ item.answer }}\n{% endfor %}"
    )
    assert "line 2: this is a template" in read_error("faq.md", text)
