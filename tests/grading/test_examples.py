"""The examples in the docstrings of the passes that extract and normalise an answer."""

import doctest
import importlib
import pkgutil

import pytest

from s1hpc import grading
from s1hpc.grading.math.notation import PASSES


def docstrings_with_examples():
    for module in pkgutil.walk_packages(grading.__path__, "s1hpc.grading."):
        if module.name.endswith(".symbolic"):  # It belongs to the child process.
            continue
        for docstring in doctest.DocTestFinder().find(importlib.import_module(module.name)):
            if docstring.examples:
                yield docstring


@pytest.mark.parametrize("docstring", list(docstrings_with_examples()), ids=lambda docstring: docstring.name)
def test_example(docstring):
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(docstring).failed == 0


def test_each_pass_of_the_notation_has_an_example():
    assert [rewrite.__name__ for rewrite in PASSES if f"{rewrite.__name__}(" not in rewrite.__doc__] == []
