"""Tries a job's methods on a scripted model, so that a fault shows before any GPU is held."""

import gc
import io
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace

from s1hpc.errors import UserError
from s1hpc.evaluate.loading import bind, stand_ins_for, traces_drawn
from s1hpc.evaluate.toy_model import ToyModel
from s1hpc.generate.cache import ProblemCache, problem_key
from s1hpc.generate.runner import BoundMethod, MethodRunner, ProblemInProgress, Question
from s1hpc.settings.evaluate import Eval
from s1hpc.settings.methods import MethodSetting
from s1hpc.store.user_code import UserCode

MADE_UP_QUESTION = Question(text="What is 40+2?")
BUILT_IN_TRACES = 32
"""More would only take longer."""
MOST_TOKENS = 2_000_000
MOST_REQUESTS = 30_000
"""A method that wants more of either is taken never to end."""


@dataclass(kw_only=True)
class ScoresUsed:
    thinking: bool = False
    answers: bool = False


def try_methods(
    methods: Sequence[MethodSetting],
    settings: Eval,
    question: Question = MADE_UP_QUESTION,
    copies: Mapping[str, str] | None = None,
) -> ScoresUsed:
    """Raises the first fault. The user's files are run for the trial alone, so that it leaves no state in them."""
    with redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        try:
            return _try_each(methods, settings, replace(question, place="a scripted model"), UserCode(copies))
        except UserError as error:
            fault = str(error)
        gc.collect()  # A failed method's coroutines would otherwise warn later, after the one line.
    raise UserError(fault)


def _try_each(methods: Sequence[MethodSetting], settings: Eval, question: Question, code: UserCode) -> ScoresUsed:
    used = ScoresUsed()
    for setting in methods:
        if setting.is_built_in and traces_drawn(setting) > BUILT_IN_TRACES:
            setting = replace(setting, parameters=setting.parameters | {"k": BUILT_IN_TRACES})
        model = ToyModel(settings, question)
        stand_ins = stand_ins_for(setting, code)
        try:
            has_ended = _run(bind(setting, code=code, stand_ins=stand_ins), model, question, settings)
        except UserError:
            if not any(stand_in.was_reached for stand_in in stand_ins.values()):
                raise
            has_ended = True
        may_be_so_long = settings.max_method_tokens != "auto" and settings.max_method_tokens > model.decoded
        if not (has_ended or may_be_so_long or setting.is_built_in):
            raise UserError(
                f"method {setting.label} failed on {question.place}: it had not ended after {model.decoded:,} tokens; "
                "bound its loop, or if it is meant to spend more, say how much in eval.max_method_tokens"
            )
        used.thinking |= model.driver.scores_thinking
        used.answers |= model.driver.scores_answers
    return used


def _run(method: BoundMethod, model: ToyModel, question: Question, settings: Eval) -> bool:
    """Whether it ended within the trial's limits."""

    async def solve(problem: ProblemInProgress) -> None:
        await problem.run(method, repetitions=settings.samples)

    with MethodRunner[None](model.driver, model.token_format, settings.method_timeout) as runner:
        runner.admit(question, ProblemCache(problem_key(question.text)), solve)
        while runner.problems and model.decoded < MOST_TOKENS and model.requests < MOST_REQUESTS:
            runner.step()
        return not runner.problems
