"""A model's tokenizer, chat template and thinking format: all that turns text into ids and back. No weights."""

import copy
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from jinja2 import TemplateError

from s1hpc.errors import UserError
from s1hpc.models.download import TOKENIZER_FILES
from s1hpc.models.files import Config, format_of_template, positions, read_config
from s1hpc.models.formats import Format
from s1hpc.settings.evaluate import DEFAULT_CONTEXT
from s1hpc.store.files import read_json, unique_id, write_json

RECORD = "thinking.json"
MODEL_CONFIGS = ("config.json", "generation_config.json")
QUESTION = "{question}"
BUDGET = "{budget}"
BREAK = unique_id()
"""Put inside a control token's spelling in a user's text. No token is formed across it."""
TODAY = "26 Jul 2024"
"""For templates that print the date, which would change every prompt overnight. This is Llama 3.1's own default."""


class Chat:
    def __init__(self, folder: Path, tokenizer: Any, *, format: Format, system: str | None, prompt: str) -> None:
        self.folder = folder
        self.tokenizer = tokenizer
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
        self.format = format
        self.system = system
        self.prompt = prompt
        self._anchor: str = tokenizer.eos_token
        """Put before a text, and taken off again, so that the tokenizer treats it as the middle of a sequence."""
        self._anchor_id: int = tokenizer.eos_token_id

        self.special: dict[str, int] = {}
        """The ids of the tokenizer's special tokens, by their text."""
        markup_tokens = {}
        markup = " ".join([format.open, format.close, *format.ends, tokenizer.get_chat_template()])
        for token_id, token in tokenizer.added_tokens_decoder.items():
            if token.special:
                self.special[token.content] = token_id
            # DeepSeek's role tokens and Qwen's think tags are added tokens, but not special ones.
            if token.content.strip() and token.content in markup:
                markup_tokens[token.content] = token_id
        self.controls: dict[str, int] = self.special | markup_tokens
        """Likewise, every token that a user's text must not become."""
        first_characters = [f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in self.controls]
        self._start_of_control = re.compile("|".join(first_characters))

    @classmethod
    def load(
        cls,
        folder: Path,
        format: str = "auto",
        *,
        system: str | None = None,
        prompt: str | None = None,
        training: bool = False,
    ) -> Self:
        """What is not given comes from the folder's record. For `training`, the model need not know the format yet."""
        tokenizer = _load_tokenizer(folder)
        record = {}
        if (folder / RECORD).is_file():
            record = read_json(folder / RECORD)
        learnt = Format.model_validate(record["format"]) if record else None
        if format != "auto":
            chosen = Format.read(format)
        elif learnt:
            chosen = learnt
        else:
            chosen = Format.read(format_of_template(tokenizer.get_chat_template()))
        if system is None:
            system = record.get("system")
        prompt = prompt or record.get("prompt", QUESTION)

        chat = cls(folder, tokenizer, format=chosen, system=system, prompt=prompt)
        reason = chat._why_format_is_unwritable()
        if not reason and not training:
            reason = chat._why_format_is_unknown(learnt)
        if reason:
            raise UserError(f"format {format} does not fit {folder}: {reason}; set format to auto, or to its own")
        return chat

    def with_prompt(self, prompt: str) -> Self:
        """The same model under another prompt template."""
        other = copy.copy(self)
        other.prompt = prompt
        return other

    def save(self, folder: Path) -> None:
        """The record, and the tokenizer's files as they are: older transformers cannot read what a newer one saves."""
        folder.mkdir(parents=True, exist_ok=True)
        for pattern in [*TOKENIZER_FILES, *self.tokenizer.vocab_files_names.values()]:
            for path in self.folder.glob(pattern):
                if path.is_file() and path.name not in MODEL_CONFIGS:
                    (folder / path.name).write_bytes(path.read_bytes())
        write_json(folder / RECORD, {"format": self.format.model_dump(), "system": self.system, "prompt": self.prompt})

    def _why_format_is_unwritable(self) -> str | None:
        """What rules the format out even for training, if anything."""
        rendered = self._render("?")
        for text in (self.format.open, self.format.halt, *self.format.ends):
            if self.decode(self.encode(text)) != text:
                return f"its tokenizer cannot write {text!r}"
        if rendered.rstrip().endswith("<think>") and "</think>" not in self.format.close:
            return "its chat template opens <think>, which this format never closes"
        if rendered.rstrip().endswith("</think>"):
            return "its chat template closes the thinking itself"
        return None

    def _why_format_is_unknown(self, learnt: Format | None) -> str | None:
        """What shows that the model has not learnt the format, if anything."""
        if learnt:
            if learnt.close == self.format.close:
                return None
            if learnt.unmarked:
                return "it was trained with no thinking markers"
            return f"it was trained to close its thinking with {learnt.close!r}"
        for text in self.format.needs_tokens:
            if len(self.encode(text)) > 1:
                return f"its tokenizer has no token {text}"
        return None

    def _config(self, name: str) -> Config:
        path = self.folder / name
        return read_config(path) if path.is_file() else {}

    @cached_property
    def context(self) -> int:
        """The model's positions."""
        return positions(self._config("config.json")) or int(self.tokenizer.model_max_length)

    @cached_property
    def end_of_turn(self) -> str:
        """The token with which the template closes the assistant's turn."""
        conversation = self._template([("user", "?"), ("assistant", BREAK)], add_generation_prompt=False)
        after_reply = conversation.partition(BREAK)[2].lstrip()
        for text in self.special:
            if after_reply.startswith(text):
                return text
        return str(self.tokenizer.eos_token)

    @cached_property
    def turn_ends(self) -> frozenset[int]:
        """Every token that ends the assistant's turn."""
        declared = self._config("generation_config.json").get("eos_token_id")
        if not isinstance(declared, list):
            declared = [declared]
        ids = {*declared, self.tokenizer.eos_token_id, *self.encode(self.end_of_turn)}
        return frozenset(id for id in ids if id is not None and id < len(self.tokenizer))

    @cached_property
    def opens_itself(self) -> bool:
        """Whether the chat template ends with the opening delimiter."""
        delimiter = self.format.open.strip()
        if not delimiter:
            return False
        return self._render("?").rstrip().endswith(delimiter)

    def encode(self, text: str, *, first: bool = False) -> list[int]:
        """Ids for our own text. Unless it comes `first`, it gets no space in front, as SentencePiece would add."""
        ids: list[int] = []
        for index, piece in enumerate(text.split(BREAK)):
            if first and index == 0:
                ids += self._tokenize(piece)
            else:
                ids += self._tokenize(self._anchor + piece)[1:]
        return ids

    def _tokenize(self, text: str) -> list[int]:
        # Unlike the tokenizer's `encode`, this tracks no offsets, and lets other threads run meanwhile.
        (encoded,) = self.tokenizer.backend_tokenizer.encode_batch_fast([text], add_special_tokens=False)
        ids: list[int] = encoded.ids
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        """The exact text of ids from the middle of a sequence, special tokens and leading space included."""
        text: str = self.tokenizer.backend_tokenizer.decode([self._anchor_id, *ids], skip_special_tokens=False)
        return text.removeprefix(self._anchor)

    def escape(self, text: str) -> str:
        """A user's text, marked so that `encode` makes no control token of it."""
        return self._start_of_control.sub(lambda match: match[0] + BREAK, text)

    def plain_ids(self, question: str) -> list[int]:
        """The chat template around a question."""
        return self.encode(self._render(question), first=True)

    def thinking_ids(self, question: str) -> list[int]:
        """The prompt of budget forcing: the same, with the thinking opened."""
        return self._unopened_ids(question) + self.encode(self.format.open)

    def training_ids(self, question: str, thinking: str, answer: str) -> tuple[list[int], int]:
        """A whole sample, and the index of its first target: the opening delimiter."""
        prompter = self
        if BUDGET in self.prompt:
            thinking_tokens = len(self.encode(self.escape(thinking.strip())))
            prompter = self.with_prompt(_with_budget(self.prompt, thinking_tokens))
        prompt = prompter._unopened_ids(question)
        target = self.format.target(self.escape(thinking), self.escape(answer)) + self.end_of_turn
        return prompt + self.encode(target), len(prompt)

    def _unopened_ids(self, question: str) -> list[int]:
        """The chat template around a question, without any opening delimiter of its own."""
        text = self._render(question)
        if self.opens_itself:
            text = text.rpartition(self.format.open.strip())[0]
        return self.encode(text, first=True)

    def _render(self, question: str) -> str:
        prompt = self.prompt
        if BUDGET in prompt:  # No budget was asked for, so the model may take all the room that it has.
            prompt = _with_budget(prompt, min(self.context, DEFAULT_CONTEXT))
        turns = []
        if self.system:
            turns.append(("system", self.escape(self.system)))
        turns.append(("user", self.escape(prompt.replace(QUESTION, question))))
        text = self._template(turns, add_generation_prompt=True)
        if self.system == "" and text.count(self.end_of_turn) > 1:  # The template has added a system turn of its own.
            return self._without_first_turn(text)
        return text

    def _without_first_turn(self, text: str) -> str:
        later_turns = text.partition(self.end_of_turn)[2].lstrip()
        if "bos_token" in self.tokenizer.get_chat_template() and self.tokenizer.bos_token:
            return f"{self.tokenizer.bos_token}{later_turns}"
        return later_turns

    def _template(self, turns: list[tuple[str, str]], add_generation_prompt: bool) -> str:
        """The chat template around these pairs of role and content."""
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            text: str = self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                date_string=TODAY,
                enable_thinking=True,
            )
        except TemplateError as error:
            fix = "unset the system prompt" if self.system else "correct its chat_template.jinja"
            raise UserError(f"the chat template of {self.folder} fails: {error}; {fix}") from error
        return text


def _with_budget(prompt: str, tokens: int) -> str:
    """As for the paper's token-conditional model, the tokens are rounded up to a power of two."""
    budget = 1
    while budget < tokens:
        budget *= 2
    return prompt.replace(BUDGET, str(budget))


def _load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer, LlamaTokenizer, PreTrainedTokenizerFast

    try:
        # Beside a `tekken.json`, transformers would take Mistral's own tokenizer, which has no chat template.
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, mistral_format=False)
        if isinstance(tokenizer, LlamaTokenizer) and (folder / "tokenizer.json").is_file():
            # DeepSeek's byte-level tokenizers name this class, which imposes SentencePiece's rules and so drops spaces.
            tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot load a tokenizer from {folder}: {cause}; name a Hugging Face model folder") from error
    if not tokenizer.chat_template or not tokenizer.eos_token:
        raise UserError(f"{folder} has no chat template or no end token; use an instruction-tuned model")
    return tokenizer
