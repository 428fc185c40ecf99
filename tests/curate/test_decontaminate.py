import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s1hpc.data.decontaminate import Index, normal_form

DISGUISES = {
    "no spaces": lambda text: "".join(text.split()),
    "wide": lambda text: re.sub(r"([-+=^(){}$])", r" \1 ", text),
    "tight": lambda text: re.sub(r" *([-+=,]) *", r"\1", text),
    "dfrac": lambda text: text.replace(r"\frac", r"\dfrac").replace(r"\leq", r"\le"),
    "upper case": str.upper,
    "instruction": lambda text: f"Solve this problem: {text} Put the answer in \\boxed{{}}.",
    "mid-sentence": lambda text: f"Please solve {text} and show your work",
    "choices": lambda text: f"Problem 3. {text}\n(A) 1\n(B) 2",
    "all at once": lambda text: "Q:" + "".join(text.split()).replace(r"\frac", r"\dfrac") + "\nThink first.",
}


def eight_grams(text):
    words = text.lower().split()
    return {" ".join(words[start : start + 8]) for start in range(len(words) - 7)}


def questions(path):
    return [json.loads(line)["problem"] for line in path.open()]


@pytest.mark.parametrize("disguise", DISGUISES)
def test_disguised_leaks_are_traced_to_their_problem(disguise):
    tests = ["7+2+5", r"Simplify $\frac{10}{4}$.", r"Find $\begin{pmatrix} 1 \\ -2 \end{pmatrix}^{T}$ if $x \leq 3$?"]
    protected = Index(tests)
    assert [protected.matches(DISGUISES[disguise](test)) for test in tests] == [{0}, {1}, {2}]


@pytest.mark.parametrize("row", ["What is 7 + 2 + 5?", "7+2+5 = ?", "**7+2+5**", "7+2+5+1, then 7+2+5", "1. $7+2+5$"])
def test_a_short_question_leaks_in_any_wrapping(row):
    assert Index(["7+2+5"]).matches(row) == {0}


@pytest.mark.parametrize(
    "row",
    [
        *("7+2+5+1", "1+7+2+5", "17+2+5", "7+2+51", "7+2+5.5", "0.7+2+5", "7 + 2 + 5 - 1", "3 * (7+2+5)", "-7+2+5"),
        *(r"$7+2+5 \cdot 2$", "7+2+5x", "7+2+5 times 3", "(7+2+5)^2"),
        *("Enzymes are proteins. Why?", "Coenzymes are", "What is 2+3+4?", ""),
    ],
)
def test_part_of_a_longer_expression_or_phrase_is_no_leak(row):
    assert Index(["7+2+5", "Enzymes are", "What is 2+3?", "", " $ $ "]).matches(row) == set()


@given(st.lists(st.lists(st.integers(1, 3), min_size=2, max_size=12), min_size=2, max_size=20))
def test_sums_leak_only_when_equal(sums):
    row, *tests = ("+".join(map(str, terms)) for terms in sums)
    assert Index(tests).matches(row) == {index for index, test in enumerate(tests) if test == row}


@given(st.lists(st.lists(st.sampled_from(["it", "It", "is,"]), max_size=30).map(" ".join), min_size=2, max_size=8))
def test_all_that_the_papers_rule_finds_is_found(texts):
    row, *tests = texts
    assert Index(tests).matches(row) >= {i for i, test in enumerate(tests) if eight_grams(test) & eight_grams(row)}


def test_eight_shared_words_leak_and_seven_do_not():
    protected = Index(["one two three four five six seven eight nine ten"])
    assert protected.matches("so TWO three four five six seven eight nine it is") == {0}
    assert protected.matches("so two three four five six seven eight it is") == set()


def test_normal_form_joins_spellings_and_keeps_meanings_apart():
    assert normal_form(r"Find $\left(\dfrac{1}{2}\right)^{2}$.") == normal_form(r"find \( (\frac12)^2 \)")
    different = [
        r"2^{x+1}",
        r"2^x+1",
        r"\frac{1}{23}",
        r"\frac{12}{3}",
        "sort 1 23",
        "sort 12 3",
        "5!",
        "5",
        "5-1",
        "5+1",
    ]
    assert len(set(map(normal_form, different))) == len(different)


@pytest.mark.parametrize("disguise", DISGUISES)
def test_every_planted_math500_problem_is_caught(shared, disguise):
    tests = questions(shared / "data/benchmarks/math500.jsonl")
    protected = Index(tests)
    assert [test for index, test in enumerate(tests) if index not in protected.matches(DISGUISES[disguise](test))] == []


def test_math_train_loses_just_the_rows_of_the_papers_rule(shared):
    tests, pool = questions(shared / "data/benchmarks/math500.jsonl"), questions(shared / "data/pool/math_train.jsonl")
    protected, grams = Index(tests), set().union(*map(eight_grams, tests))
    by_paper = [row for row in pool if eight_grams(row) & grams]
    assert len(by_paper) == 639
    assert [row for row in pool if protected.matches(row)] == by_paper
