"""The rules that judge a row by its own text: is it whole, is it well formed, does it fit the model?"""

import re
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from s1hpc.curate.lengths import TokenCounter
from s1hpc.data.rows import Trace
from s1hpc.models.chat import QUESTION, RECORD, Chat
from s1hpc.models.files import find_model, positions, read_config
from s1hpc.settings.job import Job
from s1hpc.settings.train import Train

MARKER_TOKENS = 128
"""More than a format's markers take."""

# By a plain name, or by the hub id under which the paper's pool lists them. Omni-MATH and NuminaMath are not MATH.
_FAMILIES = re.compile(r"(?:[^/]+/)?(aime|gpqa|openaimath)(?![a-z])|(math)(?:$|/|[-_]train)", re.IGNORECASE)
_LIST_LABEL = re.compile(r"(?:^|[]*.?!:])[ \t]*p[1-9]\d{0,2}\.(?!\d)", re.MULTILINE)
_BOLD_NUMBER = re.compile(r"(?<![\w)\]}])\*\*[^\s\]*\d]*\d[^\s\]*]*\*\*")
_BRACE = re.compile(r"\\.|[{}]")


def family(source: str) -> str | None:
    """`aime`, `gpqa` or `math`, for the sources that the paper treats apart."""
    match = _FAMILIES.match(source)
    return (match[1] or match[2]).lower().removeprefix("openai") if match else None


def format_fault(question: str, source: str) -> str | None:
    if "[asy]" in question:
        return None if family(source) == "aime" else "figure code"
    if "![Image]" in question:
        return "image link"
    if _LIST_LABEL.search(question) or ("**" in question and _BOLD_NUMBER.search(question)):
        return "problem numbering"
    return None


def cut_off(answer: str) -> bool:
    """Whether the text stops inside its last box or code block."""
    _, box, inside = answer.rpartition("\\boxed{")
    depths = accumulate({"{": 1, "}": -1}.get(mark[0], 0) for mark in _BRACE.finditer(inside))
    return (bool(box) and -1 not in depths) or answer.count("```") % 2 == 1


class Quality:
    def __init__(self, job: Job, model: Path) -> None:
        assert job.curate
        self._settings, self._train, self._format, self._model = job.curate, job.train or Train(), job.format, model
        self._count = TokenCounter(model)
        files = find_model(str(model))
        stated = positions(files.config) if files else None
        self._limit = self._train.max_length or stated or self._chat.context
        # A template writes less than its own source, and a token is at least a byte.
        system = self._train.system or ""
        self._room = self._limit - MARKER_TOKENS - len((_template_source(model) + system).encode())

    def fault(self, trace: Trace, awaits_teacher: bool = False) -> tuple[str, str] | None:
        """The reason to drop the row and its detail, if there is one."""
        if gap := self._gap(trace, awaits_teacher):
            return "incomplete", gap
        if self._settings.format_filter and (fault := format_fault(trace.question, trace.source)):
            return "format", fault
        if tokens := self._excessive_length(trace):
            return "too_long", f"{tokens} tokens with the template; the limit is {self._limit}"
        return None

    def _gap(self, trace: Trace, awaits_teacher: bool) -> str | None:
        if not trace.question.strip():
            return "no question"
        if self._settings.require_solution and not trace.solution.strip():
            return "no solution"
        if not trace.thinking.strip():
            return None if awaits_teacher else "no thinking"
        if not trace.answer.strip():
            return "no answer"
        return "cut off" if cut_off(trace.answer) else None

    def _excessive_length(self, trace: Trace) -> int | None:
        """Two cheap bounds clear most rows. The rest are rendered and counted just as training will."""
        texts = [(self._train.prompt or QUESTION).replace(QUESTION, trace.question), trace.thinking, trace.answer]
        if len("".join(texts).encode()) <= self._room or sum(map(self._count, texts)) <= self._room:
            return None
        tokens = len(self._chat.training_ids(trace.question, trace.thinking, trace.answer)[0])
        return tokens if tokens > self._limit else None

    @cached_property
    def _chat(self) -> Chat:
        """Imports transformers, which takes seconds."""
        return Chat.load(self._model, self._format, system=self._train.system, prompt=self._train.prompt, training=True)


def _template_source(model: Path) -> str:
    """All in the model's folder that can add text to a sample."""
    config, files = model / "tokenizer_config.json", [model / "chat_template.jinja", model / RECORD]
    inline = read_config(config).get("chat_template", "") if config.is_file() else ""
    return str(inline) + "".join(file.read_text("utf-8") for file in files if file.is_file())
