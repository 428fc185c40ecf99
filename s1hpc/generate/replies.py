"""Ordinary generation, for the solvers and the teacher of curation."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from s1hpc.engines.base import Sampling
from s1hpc.generate.decoder import ModelSpec, decode_all, identity_of
from s1hpc.generate.forcing import PlainGeneration, TokenFormat
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder
from s1hpc.settings.evaluate import DEFAULT_CONTEXT
from s1hpc.store.task import Task
from s1hpc.store.transcripts import Ending

PROMPT_TOKENS = 4096
"""The room for a question, where `max_tokens` alone would fill the usual context."""


@dataclass(frozen=True)
class PlainReply:
    thinking: str
    """Empty unless the model opens its thinking itself."""
    answer: str
    ended_by: Ending


def plain_replies(
    model: str,
    questions: Sequence[str],
    task: Task,
    *,
    max_tokens: int,
    sampling: Sampling,
    seed: int,
    engine: str,
    dtype: str,
    engine_arguments: Mapping[str, Any],
) -> list[PlainReply | None]:
    """A reply of up to `max_tokens` to each question, or `None` where the question leaves no room in the context."""
    folder = model_folder(model, task.run)
    chat = Chat.load(folder)
    rules = TokenFormat.of(chat, max_tokens, min(chat.context, max(DEFAULT_CONTEXT, max_tokens + PROMPT_TOKENS)))
    weights = ModelSpec(
        folder, identity_of(model, folder), engine, dtype, rules.context, len(chat.tokenizer), engine_arguments
    )
    wanted = {question: [0] for question in questions if rules.room(chat.plain_ids(question), forced=False) > 0}

    def machines(question: str) -> tuple[None, PlainGeneration]:
        return None, PlainGeneration(chat.plain_ids(question), None, rules, total=max_tokens)

    replies = {}
    with closing(weights.driver(task.device, sampling, seed, task.cache)) as driver:
        for question, sample in decode_all(driver, wanted, machines, task):
            assert sample.plain
            reply = sample.plain.outcome()
            replies[question] = PlainReply(
                chat.decode(reply.thinking), chat.decode(reply.answer), reply.answer_ended_by
            )
    return [replies.get(question) for question in questions]
