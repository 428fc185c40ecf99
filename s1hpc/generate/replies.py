"""Ordinary generation, for the solvers and the teacher of curation."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from s1hpc.engines.base import Sampling
from s1hpc.generate.decoder import ModelSpec, decode_all, identity_of
from s1hpc.generate.driver import SampleInProgress
from s1hpc.generate.forcing import PlainGeneration
from s1hpc.generate.token_format import TokenFormat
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
    wanted_context = max(DEFAULT_CONTEXT, max_tokens + PROMPT_TOKENS)
    token_format = TokenFormat.of(chat, max_answer=max_tokens, context=min(wanted_context, chat.context))
    spec = ModelSpec(
        folder=folder,
        identity=identity_of(model, folder),
        engine=engine,
        device=task.device,
        dtype=dtype,
        context=token_format.context,
        vocabulary=len(chat.tokenizer),
        arguments=engine_arguments,
    )
    wanted = {}
    for question in questions:
        if token_format.room_to_reply(chat.plain_ids(question)) > 0:
            wanted[question] = [0]  # One sample.

    def new_sample(question: str, number: int) -> SampleInProgress:
        plain = PlainGeneration(chat.plain_ids(question), token_format, max_tokens=max_tokens)
        return SampleInProgress(question=question, number=number, plain=plain)

    replies = {}
    with closing(spec.driver(sampling, seed, task.cache)) as driver:
        for sample in decode_all(driver, wanted, new_sample, task):
            assert sample.plain
            result = sample.plain.result()
            replies[sample.question] = PlainReply(
                thinking=chat.decode(result.thinking),
                answer=chat.decode(result.answer),
                ended_by=result.answer_ended_by,
            )
    return [replies.get(question) for question in questions]
