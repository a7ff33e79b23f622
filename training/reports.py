"""Write a report as one self-contained HTML page."""

import os
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from esrerank.errors import InputError
from esrerank.plurals import format_count


def write_report(path: Path, template: str, **context: Any) -> None:
    """Render `template` with `context` to `path`.

    `template` is a file below this directory that extends report.html. A new file has mode 0600,
    since reports quote users' text. An existing file keeps its mode.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(commas="{:,}".format, count_of=format_count)
    now = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    html = environment.get_template(template).render(now=now, **context)
    open_private = partial(os.open, mode=0o600)
    try:
        with open(path, "w", encoding="utf-8", errors="replace", opener=open_private) as file:
            file.write(html)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
