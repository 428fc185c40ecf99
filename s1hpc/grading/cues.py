"""Which answers continue a format's cue, such as `Final Answer:`, and so are read with it in front."""

from dataclasses import replace

from s1hpc.store.transcripts import Reply


def with_cue(reply: Reply, cue: str, *, unmarked: bool) -> Reply:
    """The cue follows forced thinking that was cut. In an `unmarked` format, such as cot, it follows all of it."""
    is_forced = reply.setting != "plain"
    if is_forced and (unmarked or reply.ended_by == "cap"):
        return replace(reply, answer_text=cue + reply.answer_text)
    return reply
