"""Readers of prose: Markdown, text, HTML, AsciiDoc, MediaWiki, reStructuredText, Word and PDF.

Each format's module parses a file into the `Document` of `model`, by way of `markdown_blocks`,
`html_blocks` or `paragraphs`. `questions` selects the blocks that are questions, `splitter` cuts
the text at them, and `entries` decides whether the document is an FAQ or an article.
"""
