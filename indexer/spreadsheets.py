"""Prevent a spreadsheet from evaluating a CSV cell as a formula."""

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def escape_formula(cell: str) -> str:
    """Return `cell`, with a leading apostrophe if it starts like a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_PREFIXES) else cell


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophe that `escape_formula` added."""
    return cell.removeprefix("'") if cell[1:].startswith(FORMULA_PREFIXES) else cell
