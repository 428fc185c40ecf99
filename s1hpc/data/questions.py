"""What pools and benchmarks share: a row's question, its choices, its chat turns and its gold answer."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase
from typing import Any, Literal

from s1hpc.data.columns import KEPT_LAYOUTS, MappedRecord, bare
from s1hpc.data.formats import is_blank, plain
from s1hpc.data.markup import last_box, split_thinking, split_worked

ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "model": "assistant"}
WORDS_OF_A_SOLUTION = 10
DISTRACTORS = "(?:incorrectanswer|distractor)[0-9]"
LETTERS = "[a-j]"
"""These two match `plain` column names."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    row: MappedRecord
    stem: str
    choices: tuple[str, ...]
    gold: str
    """As the row gives it: for choices a letter, an index or a choice's text."""

    @property
    def text(self) -> str:
        if not self.choices or not self.stem:
            return self.stem
        lines = [f"{letter}) {choice}" for letter, choice in zip(ascii_uppercase, self.choices, strict=False)]
        return "\n".join([self.stem, "", *lines])


def stem_of(row: MappedRecord) -> str:
    """The question after its context, without choices."""
    field = "question" if "question" in row.found else "messages"
    asked = said(row, field, "user")
    return "\n\n".join(filter(None, [row.text("context"), asked]))


def question_of(row: MappedRecord) -> Question:
    stem = stem_of(row)
    answer = row.text("answer")
    distractors = _texts_of_columns(row, DISTRACTORS)
    if distractors:
        return _shuffled_question(row, stem, answer, distractors)
    gold = _gold_in_answer(answer) or _gold_in_solution(row.text("solution"))
    return Question(row=row, stem=stem, choices=_choices(row, gold), gold=bare(gold))


def _shuffled_question(row: MappedRecord, stem: str, answer: str, distractors: list[str]) -> Question:
    """As GPQA needs. The seed is the stem, so that the order depends on neither the file nor the process."""
    options = [bare(answer), *map(bare, distractors)]
    rng = random.Random(stem.strip())
    order = sorted(range(len(options)), key=lambda _: rng.random())
    gold = ascii_uppercase[order.index(0)] if answer else ""
    return Question(row=row, stem=stem, choices=tuple(options[index] for index in order), gold=gold)


def _gold_in_answer(answer: str) -> str:
    marked = split_thinking(answer)
    if marked:
        answer = marked.answer
    if len(answer.split()) < WORDS_OF_A_SOLUTION:
        box = last_box(answer)
        if box and re.search(r"\d", answer[box.end :]):
            return answer  # A short answer such as `\boxed{2} or 3` is more than its box.
    return _final_answer(answer) or answer


def _gold_in_solution(solution: str) -> str:
    final = _final_answer(solution)
    if final:
        return final
    has_several_words = re.search(r"\S\s+\S", solution)
    return "" if has_several_words else solution


def _final_answer(solution: str) -> str:
    """What follows `####`, or else what the last box holds."""
    number = split_worked(solution).number
    if number:
        return number
    box = last_box(solution)
    return box.text if box else ""


@lru_cache(maxsize=KEPT_LAYOUTS)
def _named(columns: tuple[str, ...], pattern: str) -> list[str]:
    return sorted((name for name in columns if re.fullmatch(pattern, plain(name))), key=plain)


def choice_columns(columns: tuple[str, ...]) -> list[str]:
    """Those that may hold one choice each."""
    return _named(columns, f"{DISTRACTORS}|(?:option|choice)?{LETTERS}")


def _texts_of_columns(row: MappedRecord, pattern: str) -> list[str]:
    """Of the columns whose names match, in the order of their names, without empty ones at the end."""
    names = _named(tuple(row.record.fields), pattern)
    texts = [row.as_text(row.record.fields[name], name).strip() for name in names]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _choices(row: MappedRecord, gold: str) -> tuple[str, ...]:
    listed = row.structure("choices")
    if is_blank(listed):
        return _choices_in_columns(row, gold)
    if isinstance(listed, str):
        listed = _choices_in_text(listed) or listed
    elif isinstance(listed, dict):
        listed = _choices_in_mapping(listed)
    if not isinstance(listed, list) or not 2 <= len(listed) <= len(ascii_uppercase):
        raise row.error(f'the choices must be a list of 2 to 26 texts such as ["red", "blue"], not {listed!r:.40}')
    return _without_letters([row.as_text(choice, "choices").strip() for choice in listed])


def _choices_in_columns(row: MappedRecord, gold: str) -> tuple[str, ...]:
    """From `option_a`, `option_b` ..., `choice_a` ..., or `A` ..."""
    if not _named(tuple(row.record.fields), "(?:option|choice)?a"):
        return ()
    prefixes = ["option", "choice"]
    # Columns `a`, `b` and `c` may as well be the numbers in a question, unless the answer is a letter.
    if "A" in row.record.fields or re.fullmatch("[A-Za-z]", gold):
        prefixes.append("")
    names = set(map(plain, row.record.fields))
    for prefix in prefixes:
        if f"{prefix}a" in names and f"{prefix}b" in names:
            return tuple(_texts_of_columns(row, prefix + LETTERS))
    return ()


def _choices_in_text(text: str) -> list[str]:
    """From `A) 1 B) 2`, as in SAT and MathQA. There are none unless the letters run from A."""
    if not re.match(r"\(?[Aa] ?\)", text):
        return []
    _, *pieces = re.split(r"(?:^| ?,? )\(?([A-Ea-e]) ?\) ?", text)
    letters, choices = pieces[::2], pieces[1::2]
    if not ascii_uppercase.startswith("".join(letters).upper()):
        return []
    return choices


def _choices_in_mapping(mapping: dict[str, Any]) -> Any:
    """From `{"text": [...], "label": [...]}`, as in ARC, or from `{"A": ..., "B": ...}`."""
    if mapping.get("text"):
        return mapping["text"]
    return [mapping[key] for key in sorted(mapping) if mapping[key] is not None]


def _without_letters(choices: list[str]) -> tuple[str, ...]:
    """If every choice starts with its own letter, as in `B) blue`, the letters are taken off."""
    texts = []
    for letter, choice in zip(ascii_uppercase, choices, strict=False):
        label = re.match(rf"\(?{letter}[).:]\s*(?=\S)", choice)
        if not label:
            return tuple(choices)
        texts.append(choice[label.end() :])
    return tuple(texts)


def _by_letter(question: Question) -> int | None:
    found = re.fullmatch(r"\(?([A-Z])[).]?", question.gold.upper())
    return ascii_uppercase.index(found[1]) if found else None


def _by_index(question: Question) -> int | None:
    return int(question.gold) if re.fullmatch(r"[0-9]{1,2}", question.gold) else None


def _by_text(question: Question) -> int | None:
    for index, choice in enumerate(question.choices):
        if bare(choice) == question.gold:
            return index
    return None


def _letters(questions: Sequence[Question], index_of_gold: Callable[[Question], int | None]) -> list[str]:
    """The right choices' letters, up to the first answer that cannot be read in this way."""
    letters = []
    for question in questions:
        index = index_of_gold(question)
        if index is None or index >= len(question.choices):
            break
        letters.append(ascii_uppercase[index])
    return letters


def gold_letters(questions: Sequence[Question]) -> list[str]:
    """Each right choice's letter. One way to read the answers must fit them all, since `2` may be index or text."""
    by_letter = _letters(questions, _by_letter)
    by_index = _letters(questions, _by_index)
    by_text = _letters(questions, _by_text)
    letters = max(by_letter, by_index, by_text, key=len)
    if len(letters) < len(questions):
        failed = questions[len(letters)]
        raise failed.row.error(
            f"the answer {failed.gold!r:.40} names none of the {len(failed.choices)} choices; give in every row "
            "a letter, or in every row an index from 0, or in every row the choice's text"
        )
    index_and_text_both_fit = letters is by_index and len(by_text) == len(by_index)
    if index_and_text_both_fit:
        for question, one, other in zip(questions, by_index, by_text, strict=True):
            if one != other and not _is_index(question.row):
                raise question.row.error(f"the answer {question.gold} may mean choice {one} or {other}; give letters")
    return letters


def _is_index(row: MappedRecord) -> bool:
    """A number among choices that are all text, as in MMLU, is not one of them."""
    choices = row.value("choices")
    all_text = isinstance(choices, list) and all(isinstance(choice, str) for choice in choices)
    return all_text and not isinstance(row.value("answer"), str)


def _is_chat(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def said(row: MappedRecord, field: str, speaker: Literal["user", "assistant"]) -> str:
    """A field's text or, if it holds chat messages, the speaker's turn."""
    if field != "messages" and not _is_chat(row.value(field)):
        return row.text(field)
    messages = row.structure(field)
    if is_blank(messages):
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
        turns[ROLES[role]] = _message_text(row, field, message)
    return turns.get(speaker, "")


def _message_text(row: MappedRecord, field: str, message: dict[str, Any]) -> str:
    """Thinking that the message keeps apart comes first, in think tags."""
    content: Any = message.get("content", message.get("value"))
    if _is_chat(content) and all(map(_is_text_part, content)):
        content = "".join(part["text"] for part in content)
    thinking = row.as_text(message.get("reasoning_content") or message.get("thinking"), field)
    text = row.as_text(content, field)
    if thinking:
        return f"<think>{thinking}</think>{text}"
    return text


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
