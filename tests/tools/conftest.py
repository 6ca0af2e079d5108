"""Small programs for the tools to run."""

import itertools

import pytest


@pytest.fixture
def program(tmp_path):
    """Writes assembly to a file, and gives its path."""
    numbers = itertools.count()

    def write(text):
        path = tmp_path / f"program {next(numbers)}.svm"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def identity(program):
    """A program that returns its input x, of the given type, as y."""
    return lambda kind="?": program(f"func main(x: {kind}) -> (y) {{\n return x\n}}\n")


@pytest.fixture
def vmc(tool):
    return tool("vmc")
