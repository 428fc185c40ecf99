"""A finished sample's ids as text, with what its settings have in common held once."""

from collections.abc import Sequence
from os.path import commonprefix

from s1hpc.generate.driver import Sample
from s1hpc.generate.forcing import BudgetForcing
from s1hpc.generate.streams import Decode
from s1hpc.settings.evaluate import Budget
from s1hpc.store.transcripts import Reply, Transcript


def transcribe(sample: Sample, budgets: Sequence[Budget], decode: Decode) -> Transcript:
    """The caller fills in which problem of which benchmark it is."""
    outcomes = {}
    box_opening = ""
    trunk, waits, decoded = "", list[tuple[int, int]](), 0
    if plain := sample.plain:
        outcome = outcomes["plain"] = plain.outcome()
        trunk, decoded = decode(outcome.thinking), len(outcome.thinking) + len(outcome.answer)
    if forced := sample.forced:
        if forced.rules.format.unmarked:  # Without its cue, such an answer is half a box, which nothing can read.
            box_opening = forced.rules.format.cue
        outcomes |= {setting: forced.outcome(setting) for setting in forced.forks}
        longest = max((outcomes[budget.name].thinking for budget in forced.budgets), key=len)
        trunk, waits = decode(longest), _waits(forced, longest, decode)
        decoded += len(longest) + sum(
            {fork: len(outcomes[name].answer) for name, fork in forced.forks.items()}.values()
        )

    replies = []
    for budget in budgets:
        outcome = outcomes[budget.name]
        thinking = decode(outcome.thinking)
        shared = len(thinking) if trunk.startswith(thinking) else len(commonprefix([trunk, thinking]))  # noqa: RUF071
        answer = decode(outcome.answer)
        if budget.forced:
            answer = box_opening + answer
        replies.append(
            Reply(
                setting=budget.name,
                shared=shared,
                tail=thinking[shared:],
                thinking_tokens=len(outcome.thinking),
                ended_by=outcome.ended_by,
                answer_text=answer,
                answer_tokens=len(outcome.answer),
                answer_ended_by=outcome.answer_ended_by,
            )
        )
    return Transcript("", 0, sample.number, trunk, waits, decoded, replies)


def _waits(forced: BudgetForcing, thinking: list[int], decode: Decode) -> list[tuple[int, int]]:
    """The characters of the thinking that were inserted."""
    spans = []
    tokens = characters = 0
    for stream in forced.trunk[1:]:
        start, end = stream.fork - forced.origin, stream.start - forced.origin
        if start >= len(thinking) or stream.inserted[: len(thinking) - start] != thinking[start:end]:
            break
        before = characters + len(decode(thinking[tokens:start]))
        tokens, characters = end, before + len(decode(thinking[start:end]))
        spans.append((before, characters))
    return spans
