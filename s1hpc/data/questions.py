"""What pools and benchmarks share: a row's question, its choices, its chat turns and its gold answer."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase
from typing import Literal

from s1hpc.data.columns import KEPT_LAYOUTS, MappedRecord, bare
from s1hpc.data.formats import is_blank, plain
from s1hpc.data.markup import last_box, split_thinking, split_worked

ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "model": "assistant"}
WORDS_OF_A_SOLUTION = 10
DISTRACTORS = "(?:incorrectanswer|distractor)[0-9]"
LETTERS = "[a-j]"


@dataclass(frozen=True, slots=True)
class Question:
    row: MappedRecord
    stem: str
    choices: tuple[str, ...]
    gold: str
    """As the row gives it: for choices a letter, an index or a choice's text."""

    @property
    def text(self) -> str:
        lines = [f"{letter}) {choice}" for letter, choice in zip(ascii_uppercase, self.choices, strict=False)]
        return "\n".join([self.stem, "", *lines]) if lines and self.stem else self.stem


def stem_of(row: MappedRecord) -> str:
    asked = said(row, "question" if "question" in row.found else "messages", "user")
    return "\n\n".join(filter(None, [row.text("context"), asked]))


def question_of(row: MappedRecord) -> Question:
    stem, answer = stem_of(row), row.text("answer")
    if wrong := _spread(row, DISTRACTORS):
        # The seed is the question's own text, so that the order depends on neither the file nor the process.
        rng = random.Random(stem.strip())
        options = sorted(enumerate([bare(answer), *map(bare, wrong)]), key=lambda _: rng.random())
        letter = ascii_uppercase[[index for index, _ in options].index(0)]
        return Question(row, stem, tuple(text for _, text in options), letter if answer else "")
    if marked := split_thinking(answer):
        answer = marked[1]
    gold = _final(answer) or answer
    # A short answer such as `\boxed{2} or 3` is more than its box.
    if len(answer.split()) < WORDS_OF_A_SOLUTION and (box := last_box(answer)) and re.search(r"\d", answer[box.end :]):
        gold = answer
    if not gold:
        solution = row.text("solution")
        gold = _final(solution) or ("" if re.search(r"\S\s+\S", solution) else solution)
    return Question(row, stem, _choices(row, gold), bare(gold))


def _final(solution: str) -> str:
    return split_worked(solution)[1] or (box.text if (box := last_box(solution)) else "")


@lru_cache(maxsize=KEPT_LAYOUTS)
def _named(columns: tuple[str, ...], pattern: str) -> list[str]:
    return sorted((name for name in columns if re.fullmatch(pattern, plain(name))), key=plain)


def choice_columns(columns: tuple[str, ...]) -> list[str]:
    """Those that may hold one choice each."""
    return _named(columns, f"{DISTRACTORS}|(?:option|choice)?{LETTERS}")


def _spread(row: MappedRecord, pattern: str) -> list[str]:
    """The texts of the columns whose names match, in the order of their names."""
    texts = [row.as_text(row.record.fields[name], name).strip() for name in _named(tuple(row.record.fields), pattern)]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _choices(row: MappedRecord, gold: str) -> tuple[str, ...]:
    listed = row.structure("choices")
    if is_blank(listed):
        if not _named(tuple(row.record.fields), "(?:option|choice)?a"):
            return ()
        # Columns `a`, `b` and `c` may as well be the numbers in a question, unless the answer is a letter.
        names = {plain(name) for name in row.record.fields}
        prefixes = ["option", "choice", *([""] if "A" in row.record.fields or re.fullmatch("[A-Za-z]", gold) else [])]
        prefix = next((prefix for prefix in prefixes if {f"{prefix}a", f"{prefix}b"} <= names), None)
        return () if prefix is None else tuple(_spread(row, prefix + LETTERS))
    if isinstance(listed, str) and re.match(r"\(?[Aa] ?\)", listed):  # "A) 1 B) 2", as in SAT and MathQA
        _, *pieces = re.split(r"(?:^| ?,? )\(?([A-Ea-e]) ?\) ?", listed)
        listed = pieces[1::2] if ascii_uppercase.startswith("".join(pieces[::2]).upper()) else listed
    if isinstance(listed, dict):
        listed = listed.get("text") or [listed[key] for key in sorted(listed) if listed[key] is not None]
    if not isinstance(listed, list) or not 2 <= len(listed) <= len(ascii_uppercase):
        raise row.error(f'the choices must be a list of 2 to 26 texts such as ["red", "blue"], not {listed!r:.40}')
    choices = [row.as_text(choice, "choices").strip() for choice in listed]
    labels = [re.match(rf"\(?{ascii_uppercase[n]}[).:]\s*(?=\S)", choice) for n, choice in enumerate(choices)]
    return tuple(label.string[label.end() :] for label in labels if label) if all(labels) else tuple(choices)


def _by_letter(question: Question) -> int | None:
    found = re.fullmatch(r"\(?([A-Z])[).]?", question.gold.upper())
    return ascii_uppercase.index(found[1]) if found else None


def _by_index(question: Question) -> int | None:
    return int(question.gold) if re.fullmatch(r"[0-9]{1,2}", question.gold) else None


def _by_text(question: Question) -> int | None:
    return next((index for index, choice in enumerate(question.choices) if bare(choice) == question.gold), None)


def gold_letters(questions: Sequence[Question]) -> list[str]:
    """Each right choice's letter. One way to read the answers must fit them all, since `2` may be index or text."""

    def read(way: Callable[[Question], int | None]) -> list[str]:
        """The letters, up to the first answer that cannot be read in this way."""
        letters: list[str] = []
        for question in questions:
            if (index := way(question)) is None or index >= len(question.choices):
                break
            letters.append(ascii_uppercase[index])
        return letters

    by_letter, by_index, by_text = read(_by_letter), read(_by_index), read(_by_text)
    letters = max(by_letter, by_index, by_text, key=len)
    if len(letters) < len(questions):
        failed = questions[len(letters)]
        raise failed.row.error(
            f"the answer {failed.gold!r:.40} names none of the {len(failed.choices)} choices; give in every row "
            "a letter, or in every row an index from 0, or in every row the choice's text"
        )
    if letters is by_index and len(by_text) == len(by_index):
        for question, one, other in zip(questions, by_index, by_text, strict=True):
            if one != other and not _is_index(question.row):
                raise question.row.error(f"the answer {question.gold} may mean choice {one} or {other}; give letters")
    return letters


def _is_index(row: MappedRecord) -> bool:
    """A number among choices that are all text, as in MMLU, is not one of them."""
    choices = row.value("choices")
    texts = isinstance(choices, list) and all(isinstance(choice, str) for choice in choices)
    return texts and not isinstance(row.value("answer"), str)


def _is_chat(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def said(row: MappedRecord, field: str, speaker: Literal["user", "assistant"]) -> str:
    """A field's text or, if it holds chat messages, the speaker's turn."""
    if field != "messages" and not _is_chat(row.value(field)):
        return row.text(field)
    if is_blank(messages := row.structure(field)):
        return ""
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise row.error('the messages must be a list such as [{"role": "user", "content": "..."}]')
    turns: dict[str, str] = {}
    for message in messages:
        role = str(message.get("role") or message.get("from")).lower()
        if role in ("system", "developer"):
            continue
        if role not in ROLES or ROLES[role] in turns:
            raise row.error(f"the messages have a turn of {role!r} too many; keep one question and one reply a row")
        content = message.get("content", message.get("value"))
        if _is_chat(content) and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            content = "".join(part["text"] for part in content)
        thinking = row.as_text(message.get("reasoning_content") or message.get("thinking"), field)
        turns[ROLES[role]] = (f"<think>{thinking}</think>" if thinking else "") + row.as_text(content, field)
    return turns.get(speaker, "")
