"""Format documents' text for terminal tables."""


def format_cell(text: str, width: int) -> str:
    """Return `text` on one line, truncated or padded to `width`, without control characters."""
    printable = "".join(c if c.isprintable() else " " for c in text[: 4 * width])
    line = " ".join(printable.split())
    return line.ljust(width) if len(line) <= width else line[: width - 1] + "…"
