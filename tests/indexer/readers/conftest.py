import pytest

from esrerank.errors import InputError
from esrerank.indexer.readers import Columns, read_rows


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read(write, warnings):
    def read(name, content, split="auto", **options):
        """Write `content` to the file `name`, and return its rows. `options` name the columns."""
        path = write(name, content)
        return list(read_rows(path, Columns(**options), split=split, on_warning=warnings.append))

    return read


@pytest.fixture
def read_error(read):
    """A function that returns the error for a file, which must be one line that names it."""

    def read_error(name, content, **options):
        with pytest.raises(InputError) as raised:
            read(name, content, **options)
        message = str(raised.value)
        assert name in message
        assert "\n" not in message
        return message

    return read_error


@pytest.fixture
def read_directory(write, tmp_path, warnings):
    def read_directory(files, **options):
        """Write `files`, and return the directory's questions and answers by id."""
        for name, content in files.items():
            write(name, content)
        rows = read_rows(tmp_path, on_warning=warnings.append, **options)
        return {row.id: (row.question, row.answer) for row in rows}

    return read_directory
