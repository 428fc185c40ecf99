"""Token- and class-conditional control: Muennighoff et al., "s1: Simple test-time scaling", arXiv 2501.19393."""

from typing import Literal

from s1hpc.methods import Answer, PositiveInt, Problem

INSTRUCTIONS = {
    "tokens": "Think for up to {budget} tokens.",
    "short": "Keep your thinking brief, and do not go back over your work.",
    "long": "Take your time: think at length, and check each step more than once.",
}


async def prompted(
    problem: Problem,
    control: Literal["tokens", "short", "long"] = "tokens",
    budget: PositiveInt = 4096,
    capped: bool = False,
    instruction: str | None = None,
) -> Answer:
    """Ask in the prompt for a length of thinking. With `capped`, also cut the thinking at `budget` tokens.

    The instruction follows the job's prompt after a blank line, unless that prompt asks for a `{budget}` itself.
    """
    prompt = problem.prompt
    if instruction is not None:
        prompt += "\n\n" + instruction
    elif control != "tokens" or "{budget}" not in prompt:
        prompt += "\n\n" + INSTRUCTIONS[control]
    trace = problem.start(prompt=prompt.replace("{budget}", str(budget)))
    trace = await trace.think(budget if capped else None)
    return await trace.answer()
