"""A scripted model that adds two numbers, with SmolLM2's tokenizer."""

import re
from functools import cache

from s1hpc.models import chat

load_tokenizer = cache(chat._load_tokenizer)


def adder(text):
    """It answers rightly once its thinking holds the sum, and in a way that needs the cue if that was cut."""
    total = sum(map(int, re.search(r"(\d+)\+(\d+)", text).groups()))
    if text.endswith("think"):
        return f"\nI make it {total} and no more than that<|im_start|>"
    if text.endswith("Wait"):
        return ", yes<|im_end|>"
    if text.endswith("Final Answer:"):
        return f" {total if f'it {total}' in text else 0}. I tried 98 and 99<|im_end|>"
    return f"\nAnswer: {total}<|im_end|>"
