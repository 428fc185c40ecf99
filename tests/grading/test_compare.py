import time
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s1hpc.grading.grader import Grader
from s1hpc.grading.math.compare import AnswerComparer
from s1hpc.grading.math.equality import Equality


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
    result = AnswerComparer(symbolic=None).compare(first.format(*gold.as_integer_ratio()), spelled)
    assert result is (Equality.DIFFERENT if error else Equality.EQUAL)


@settings(max_examples=25)
@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(0, 1))
def test_expanded_products(grader, a, b, error):
    graded = grader.grade(f"(x{a:+})(x{b:+})", f"\\boxed{{x^2{a + b:+}x{a * b + error:+}}}")
    assert graded.verdict == ("wrong" if error else "correct")


@pytest.mark.parametrize(
    ("gold", "answer", "verdict"),
    [
        ("\\frac{\\sqrt{3}}{3}", "\\frac{1}{\\sqrt{3}}", "correct"),
        ("\\pi", "\\frac{355}{113}", "wrong"),
        ("3x", "x^{2}", "wrong"),
        ("2x", "x+x", "correct"),
        ("0", "\\sqrt{8}-2\\sqrt{2}", "correct"),
        ("1", "1+10^{-100}", "wrong"),
        ("1", "9^{9^{9^{9}}}", "undecided"),
    ],
)
def test_expressions_at_the_limits_of_precision(grader, gold, answer, verdict):
    assert grader.grade(gold, f"\\boxed{{{answer}}}").verdict == verdict


def test_points_taken_from_an_empty_matrix_raise_nothing(grader):
    assert grader.grade("1", r"\boxed{\begin{pmatrix}\end{pmatrix} - \{1\}}").verdict != "correct"


def comparer(reply):
    """A comparer to which every symbolic comparison gives this reply."""
    return AnswerComparer(symbolic=lambda *expressions, **options: reply)


TOKENS = r"""( ) [ ] \{ \} { } , ; = < \le \ne \in \pm \cup \frac \sqrt \text{ \begin{pmatrix} \end{pmatrix} \\ & | :
^ _ - . / % ° $ 0 1 25 x A e or and is no cm million \overline{0} \infty \approx «
\dots (1) (2) \begin{cases} \end{cases}"""
SOUP = st.lists(st.sampled_from([*TOKENS.split(), " ", " "]), max_size=10).map("".join)


@settings(max_examples=400)
@given(SOUP, SOUP, st.sampled_from(Equality))
def test_no_text_raises(gold, answer, reply):
    assert isinstance(comparer(reply).compare(gold, answer), Equality)


@pytest.mark.parametrize("opening", ["(x=1;", "(\\pm 1,", "\\frac{", "\\text{a ", "\\{", "1 ", "x<", " for all x"])
def test_runaway_answers_are_compared_quickly(opening):
    start = time.process_time()
    answer = opening * 60 + "1" + ")" * 60 * opening.count("(")
    assert comparer(Equality.DIFFERENT).compare("7", answer) is not Equality.EQUAL
    assert time.process_time() - start < 1
