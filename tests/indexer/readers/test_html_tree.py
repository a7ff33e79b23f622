import pytest

from esrerank.indexer.readers.html_tree import parse_visible_html, render_text


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("", ""),
        (
            "<p>One\n  <b>t</b>wo&nbsp;&amp; <i>three</i></p><p>Four<br>five",
            "One two & three\n\nFour\nfive",
        ),
        ("a<script>b</script><!-- c --><style>d</style><span hidden>e</span>f", "af"),
        ("<ul><li><p>a</p><li><li>b</ul><ol><li>c<li>d</ol>", "- a\n- b\n\n1. c\n2. d"),
        ("<table><tr><th><p>a</p><th>b<tr><td>c<td><p>d</p><p>e</p></table>", "a | b\nc | d e"),
        ("<p>Run:</p><pre><code>if a:\n    b\n</code></pre>Done", "Run:\n\nif a:\n    b\n\nDone"),
    ],
)
def test_html_becomes_the_text_that_a_browser_shows(markup, text):
    assert render_text(parse_visible_html("page", markup)) == text
