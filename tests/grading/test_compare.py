import time
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s1hpc.grading.grader import Grader
from s1hpc.grading.math import arithmetic
from s1hpc.grading.math.compare import Comparison


def pairs():
    verdict = None
    for line in Path(__file__).with_name("pairs.txt").read_text(encoding="utf-8").splitlines():
        if " | " in line and not line.startswith("#"):
            yield pytest.param(*line.split(" | "), verdict, id=line)
        elif line.startswith("["):
            verdict = line.strip("[]")


@pytest.fixture(scope="module")
def grader():
    with Grader() as grader:
        yield grader


@pytest.mark.parametrize(("gold", "answer", "verdict"), list(pairs()))
def test_pair(grader, gold, answer, verdict):
    assert grader.grade(gold, f"\\boxed{{{answer}}}").verdict == verdict


@pytest.mark.parametrize(
    ("gold", "answer", "tolerance", "verdict"),
    [
        ("100", "101", 0.01, "correct"),
        ("100", "102", 0.01, "wrong"),
        ("0", "0.001", 0.01, "wrong"),
        ("\\pi", "3.14", 0.01, "correct"),
        ("\\pi", "3.1", 0.01, "wrong"),
        ("4.5e33", "4.48 \\times 10^{33} \\text{ erg}", 0.01, "correct"),
        ("(1, 2)", "(1.001, 1.999)", 0.01, "correct"),
        ("5 cm", "5.01 km", 0.01, "wrong"),
        ("6.67", "20/3", 0, "wrong"),
    ],
)
def test_tolerance(grader, gold, answer, tolerance, verdict):
    assert grader.grade(gold, f"Answer: {answer}", tolerance=tolerance).verdict == verdict


def test_an_option_may_be_named_by_its_text(grader):
    choices = ("0.25", "\\frac{1}{2}", "mitosis", "2")
    assert grader.grade("B", "Answer: 0.5", "choice", choices=choices) == ("B", "correct")
    assert grader.grade("B", "The answer is Mitosis.", "choice", choices=choices) == ("C", "wrong")
    assert grader.grade("A", "Answer: 7", "choice", choices=choices) == (None, "wrong")


FRACTIONS = st.fractions(-(10**6), 10**6, max_denominator=50)
SPELLINGS = st.sampled_from(["{0}/{1}", "\\frac{{{0}}}{{{1}}}", "x = \\dfrac{{{0}}}{{{1}}}", "${0} / {1}$ cm"])


@given(FRACTIONS, st.sampled_from([0, 1, Fraction(1, 10**9)]), st.integers(1, 9), SPELLINGS, SPELLINGS)
def test_fractions_agree_with_arithmetic_and_need_no_child(gold, error, factor, first, second):
    answer = gold + error
    spelled = second.format(answer.numerator * factor, answer.denominator * factor)
    assert Comparison(symbolic=None).answers(first.format(*gold.as_integer_ratio()), spelled) is (error == 0)


@settings(max_examples=25)
@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(0, 1))
def test_expanded_products(grader, a, b, error):
    graded = grader.grade(f"(x{a:+})(x{b:+})", f"\\boxed{{x^2{a + b:+}x{a * b + error:+}}}")
    assert graded.verdict == ("wrong" if error else "correct")


def _joined(parts):
    forms = [
        "{0}+{1}",
        "{0}-({1})",
        "({0})({1})",
        "({0})\\cdot {1}",
        "\\frac{{{0}}}{{{1}}}",
        "\\sqrt{{{0}}}",
        "({0})^{{3}}",
    ]
    return st.builds(str.format, st.sampled_from(forms), parts, parts)


EXPRESSIONS = st.recursive(st.sampled_from(["1", "2", "8", "0.5", "\\pi", "2x", "2\\sqrt{2}"]), _joined, max_leaves=4)


@settings(max_examples=60)
@given(EXPRESSIONS, EXPRESSIONS)
def test_arithmetic_agrees_with_sympy(grader, first, second):
    for gold, answer in [(first, second), (f"{first}+({second})", f"{second}+({first})")]:
        if (result := arithmetic.equal(gold, answer, 0)) is not None:
            assert grader._child.ask(gold=gold, answer=answer) in (result, None)


@pytest.mark.parametrize(
    ("gold", "answer", "result"),
    [
        ("\\frac{\\sqrt{3}}{3}", "\\frac{1}{\\sqrt{3}}", True),
        ("\\pi", "\\frac{355}{113}", False),
        ("3x", "x^{2}", False),
        ("2x", "x+x", None),
        ("0", "\\sqrt{8}-2\\sqrt{2}", None),
        ("1", "1+10^{-100}", None),
        ("1", "(1+10^{-11})^{10^{-11}\\cdot 10^{-11}}", None),
        ("1", "9^{9^{9^{9}}}", None),
    ],
)
def test_arithmetic_declines_what_it_cannot_see(gold, answer, result):
    assert arithmetic.equal(gold, answer, 0) is result


TOKENS = r"""( ) [ ] \{ \} { } , ; = < \le \ne \in \pm \cup \frac \sqrt \text{ \begin{pmatrix} \end{pmatrix} \\ & | :
^ _ - . / % ° $ 0 1 25 x A e or and is no cm million \overline{0} \infty \approx «
\dots (1) (2) \begin{cases} \end{cases}"""
SOUP = st.lists(st.sampled_from([*TOKENS.split(), " ", " "]), max_size=10).map("".join)


@settings(max_examples=400)
@given(SOUP, SOUP, st.sampled_from([True, False, None]))
def test_no_text_raises(gold, answer, reply):
    assert Comparison(lambda **_: reply).answers(gold, answer) in (True, False, None)


@pytest.mark.parametrize("opening", ["(x=1;", "(\\pm 1,", "\\frac{", "\\text{a ", "\\{", "1 ", "x<", " for all x"])
def test_runaway_answers_are_compared_quickly(opening):
    start = time.process_time()
    assert not Comparison(lambda **_: False).answers("7", opening * 60 + "1" + ")" * 60 * opening.count("("))
    assert time.process_time() - start < 1
