import pytest

from esrerank.indexer.readers import strip_html


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (
            '<p>Pay <a href="/x?a=1">by&nbsp;card</a>.</p><p>Or <b>c</b>ash',
            "Pay by card.\nOr cash",
        ),
        ("One<br>two<BR/>three <img src=a.png>", "One\ntwo\nthree"),
        ("<style>p {}</style><!-- draft --><UL><LI>Tea &amp; cake</UL>", "Tea & cake"),
        (
            "<p>Use List<String> or Set&lt;Long&gt;.<o:p></o:p></p>",
            "Use List<String> or Set<Long>.",
        ),
    ],
)
def test_html_loses_its_tags(answer, text):
    assert strip_html(answer) == text


@pytest.mark.parametrize(
    "answer",
    [
        "Use List<String>, Box<P> or Map<A, B>.",
        "If a < b and b > c, or a<b and c>d.",
        "Write to <help@example.org>, see <https://example.org/?a=1&copy=2>.",
        "Set <timeout>5</timeout>.",
        "Wrap it in `<b>`, and end with `</b>`:\n\n```\n<p>a</p>\n```",
    ],
)
def test_other_angle_brackets_stay(answer):
    assert strip_html(answer) == answer
