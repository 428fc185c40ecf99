"""A finished sample's ids as text, with what its budgets have in common held once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from s1hpc.generate.driver import SampleInProgress
from s1hpc.generate.forcing import BudgetForcing, ThinkingAndAnswer
from s1hpc.generate.streams import Detokenize
from s1hpc.grading.cues import with_cue
from s1hpc.settings.evaluate import Budget
from s1hpc.store.transcripts import Reply, Transcript


@dataclass(frozen=True, kw_only=True, slots=True)
class TranscriptId:
    benchmark: str
    problem: int
    """Its position in the benchmark."""
    sample: int


def transcribe(
    sample: SampleInProgress, budgets: Sequence[Budget], detokenize: Detokenize, ids: Sequence[TranscriptId]
) -> Iterator[Transcript]:
    """The sample's transcript, under each of the `ids` that the sample serves."""
    results: dict[str, ThinkingAndAnswer] = {}
    trunk_ids: list[int] = []
    waits = []
    decoded_tokens = 0
    if sample.plain:
        plain = sample.plain.result()
        results["plain"] = plain
        trunk_ids = plain.thinking
        decoded_tokens += len(plain.thinking) + len(plain.answer)
    if sample.forced:
        forced = {budget.name: sample.forced.result(budget) for budget in sample.forced.budgets}
        results.update(forced)
        trunk_ids = max((result.thinking for result in forced.values()), key=len)
        waits = _wait_spans(sample.forced, trunk_ids, detokenize)
        decoded_tokens += len(trunk_ids) + _answer_tokens(sample.forced)

    trunk = detokenize(trunk_ids)
    replies = [_reply(budget.name, results[budget.name], trunk, detokenize) for budget in budgets]
    if sample.forced and sample.forced.token_format.format.unmarked:
        # Without its cue such an answer is half a box, which nothing can read, so it is stored with it.
        cue = sample.forced.token_format.format.cue
        replies = [with_cue(reply, cue, unmarked=True) for reply in replies]

    for id in ids:
        yield Transcript(
            benchmark=id.benchmark,
            problem=id.problem,
            sample=id.sample,
            trunk=trunk,
            waits=waits,
            decoded_tokens=decoded_tokens,
            replies=replies,
        )


def _reply(budget_name: str, result: ThinkingAndAnswer, trunk: str, detokenize: Detokenize) -> Reply:
    thinking = detokenize(result.thinking)
    shared = _common_length(trunk, thinking)
    return Reply(
        setting=budget_name,
        shared=shared,
        tail=thinking[shared:],
        thinking_tokens=len(result.thinking),
        ended_by=result.ended_by,
        answer_text=detokenize(result.answer),
        answer_tokens=len(result.answer),
        answer_ended_by=result.answer_ended_by,
    )


def _common_length(trunk: str, thinking: str) -> int:
    if trunk.startswith(thinking):  # The usual case, and much quicker to tell.
        return len(thinking)
    return len(commonprefix([trunk, thinking]))  # noqa: RUF071 (these are not paths)


def _answer_tokens(forcing: BudgetForcing) -> int:
    """An answer that budgets share counts once."""
    return sum(answer.length(forcing.token_format.max_answer) for answer in forcing.answers.values())


def _wait_spans(forcing: BudgetForcing, thinking: list[int], detokenize: Detokenize) -> list[tuple[int, int]]:
    """The characters of the thinking, as start and end, that were inserted."""
    spans = []
    tokens_read = 0
    characters_read = 0
    for stream in forcing.trunk[1:]:
        start = stream.inherited - forcing.prompt_length
        end = start + len(stream.inserted)
        wait = thinking[start:end]  # A cap may have cut it short.
        if start >= len(thinking) or wait != stream.inserted[: len(wait)]:
            break
        first_character = characters_read + len(detokenize(thinking[tokens_read:start]))
        characters_read = first_character + len(detokenize(wait))
        tokens_read = end
        spans.append((first_character, characters_read))
    return spans
