"""The oracle of budget forcing: one problem at one setting from scratch. It shares no code with the package.

`generate(ids, most, stop, least)` is greedy, and returns the new ids with the stop token, if one came.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Delimiters:
    open: str
    close: str
    halt: str
    end_token: str | None = None
    """The special token that ends the thinking. Without one, `close` is looked for in the text, if there is one."""


S1 = Delimiters("<|im_start|>think", "<|im_start|>answer", "<|im_start|>answer\nFinal Answer:", "<|im_start|>")
TAGS = Delimiters("<think>\n", "</think>", "</think>\n\nFinal Answer:")
UNOPENED = Delimiters("", S1.close, S1.halt, S1.end_token)
COT = Delimiters("", "", "\nThe final answer is $\\boxed{")


def force(generate, tokenizer, delimiters, question, cap, max_answer, waits=0, minimum=0, wait="Wait"):
    """The thinking's ids, who ended it, the answer's ids, and who ended that."""

    def encode(text):
        return tokenizer.encode(text, add_special_tokens=False)

    turn = [{"role": "user", "content": question}]
    prompt = encode(tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True))
    prompt += encode(delimiters.open)
    end_of_turn = {tokenizer.eos_token_id}
    stop = end_of_turn | set(encode(delimiters.end_token or ""))

    marker = None if delimiters.end_token else delimiters.close
    if wait and not delimiters.close:
        wait = "\n\n" + wait

    def think(before, most, after_wait):
        """The tokens to keep, and whether the model ended them."""
        if after_wait and marker:
            openings = {encode(delimiters.close)[0], encode(" " + delimiters.close)[0]}
            new = generate(before, 1, stop | openings, 1)
            new += generate(before + new, most - 1, stop, 0) if most > 1 else []
        else:
            new = generate(before, most, stop, int(after_wait))
        for end in range(1, len(new) + 1):
            if new[end - 1] in stop:
                return new[: end - 1], True
            if marker and marker in tokenizer.decode(new[:end]):
                start = max(at for at in range(end) if delimiters.close in tokenizer.decode(new[at:end]))
                return new[: max(start, after_wait)], True
        return new, False

    thinking, refused, ended_by = [], 0, "cap"
    while len(thinking) < cap:
        new, ended = think(prompt + thinking, cap - len(thinking), refused > 0)
        thinking += new
        if ended and refused >= waits and len(thinking) >= minimum:
            ended_by = "model"
            break
        if ended:
            thinking = (thinking + encode(wait))[:cap]
            refused += 1

    if ended_by == "model" and delimiters.close:
        closing = delimiters.close
    else:
        closing = ("" if tokenizer.decode(prompt + thinking).endswith("\n") else "\n") + delimiters.halt
    answer = generate(prompt + thinking + encode(closing), max_answer, end_of_turn, 0)
    if not delimiters.close:
        for end in range(1, len(answer) + 1):
            text = tokenizer.decode(answer[:end]).replace("\\\\", "").replace("\\{", "").replace("\\}", "")
            if any(text[:at].count("}") > text[:at].count("{") for at in range(len(text) + 1)):
                return thinking, ended_by, answer[:end], "model"
    finished = answer[-1] in end_of_turn
    return thinking, ended_by, answer[:-1] if finished else answer, "model" if finished else "cap"


def with_transformers(model):
    """`generate` by the stock `model.generate`."""
    import torch

    def generate(ids, most, stop, least):
        output = model.generate(
            torch.tensor([ids]),
            attention_mask=torch.ones(1, len(ids), dtype=torch.long),
            do_sample=False,
            max_new_tokens=most,
            min_new_tokens=least,
            eos_token_id=sorted(stop),
        )
        return output[0, len(ids) :].tolist()

    return generate
