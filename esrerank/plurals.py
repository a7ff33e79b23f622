"""Format counts for messages and reports."""


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` followed by `singular` or `plural`, which by default adds an s."""
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"
