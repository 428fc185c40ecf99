"""A model's tokenizer, chat template and thinking format: all that turns text into ids and back. No weights."""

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
from s1hpc.store.files import read_json, unique_id, write_json

RECORD = "thinking.json"
MODEL_CONFIGS = ("config.json", "generation_config.json")
QUESTION = "{question}"
BREAK = unique_id()
"""Put inside a control token's spelling in a user's text. No token is formed across it."""
TODAY = "26 Jul 2024"
"""For templates that print the date, which would change every prompt overnight. This is Llama 3.1's own default."""


class Chat:
    def __init__(self, folder: Path, tokenizer: Any, format: Format, system: str | None, prompt: str) -> None:
        self.folder = folder
        self.tokenizer = tokenizer
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
        self.format = format
        self.system = system
        self.prompt = prompt
        self._anchor: tuple[str, int] = tokenizer.eos_token, tokenizer.eos_token_id
        """Put before a text, and taken off again, so that the tokenizer treats it as the middle of a sequence."""
        added = tokenizer.added_tokens_decoder
        self.special: dict[str, int] = {each.content: id for id, each in added.items() if each.special}
        # DeepSeek's role tokens and Qwen's think tags are added tokens, but not special ones.
        markup = " ".join([format.open, format.close, *format.ends, tokenizer.get_chat_template()])
        self.controls: dict[str, int] = self.special | {
            each.content: id for id, each in added.items() if each.content.strip() and each.content in markup
        }
        self._control = re.compile("|".join(f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in self.controls))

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
        record = read_json(folder / RECORD) if (folder / RECORD).is_file() else {}
        learnt = Format.model_validate(record["format"]) if record else None
        if format != "auto":
            chosen = Format.read(format)
        else:
            chosen = learnt or Format.read(format_of_template(tokenizer.get_chat_template()))
        system = record.get("system") if system is None else system
        chat = cls(folder, tokenizer, chosen, system, prompt or record.get("prompt", QUESTION))
        if reason := chat._misfit(learnt, training):
            raise UserError(f"format {format} does not fit {folder}: {reason}; set format to auto, or to its own")
        return chat

    def save(self, folder: Path) -> None:
        """The record, and the tokenizer's files as they are: older transformers cannot read what a newer one saves."""
        folder.mkdir(parents=True, exist_ok=True)
        for pattern in [*TOKENIZER_FILES, *self.tokenizer.vocab_files_names.values()]:
            for path in self.folder.glob(pattern):
                if path.is_file() and path.name not in MODEL_CONFIGS:
                    (folder / path.name).write_bytes(path.read_bytes())
        write_json(folder / RECORD, {"format": self.format.model_dump(), "system": self.system, "prompt": self.prompt})

    def _misfit(self, learnt: Format | None, training: bool) -> str | None:
        rendered = self._render("?")
        for text in (self.format.open, self.format.halt, *self.format.ends):
            if self.decode(self.encode(text)) != text:
                return f"its tokenizer cannot write {text!r}"
        if rendered.rstrip().endswith("<think>") and "</think>" not in self.format.close:
            return "its chat template opens <think>, which this format never closes"
        if rendered.rstrip().endswith("</think>"):
            return "its chat template closes the thinking itself"
        if training:
            return None
        if learnt:
            if learnt.close == self.format.close:
                return None
            if learnt.unmarked:
                return "it was trained with no thinking markers"
            return f"it was trained to close its thinking with {learnt.close!r}"
        missing = [text for text in self.format.needs_tokens if len(self.encode(text)) > 1]
        return f"its tokenizer has no token {missing[0]}" if missing else None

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
        after = self._template([("user", "?"), ("assistant", BREAK)], reply=False).partition(BREAK)[2].lstrip()
        return str(next((text for text in self.special if after.startswith(text)), self.tokenizer.eos_token))

    @cached_property
    def turn_ends(self) -> frozenset[int]:
        """Every token that ends the assistant's turn."""
        declared = self._config("generation_config.json").get("eos_token_id")
        ids = {*(declared if isinstance(declared, list) else [declared]), self.tokenizer.eos_token_id}
        ids.update(self.encode(self.end_of_turn))
        return frozenset(id for id in ids if id is not None and id < len(self.tokenizer))

    @cached_property
    def opens_itself(self) -> bool:
        """Whether the chat template ends with the opening delimiter."""
        return bool(self.format.open.strip()) and self._render("?").rstrip().endswith(self.format.open.strip())

    def encode(self, text: str, *, first: bool = False) -> list[int]:
        """Ids for our own text. Unless it comes `first`, it gets no space in front, as SentencePiece would add."""
        ids: list[int] = []
        for number, piece in enumerate(text.split(BREAK)):
            anchor = "" if first and not number else self._anchor[0]
            # Unlike `encode`, this tracks no offsets, and lets other threads run meanwhile.
            (encoded,) = self.tokenizer.backend_tokenizer.encode_batch_fast([anchor + piece], add_special_tokens=False)
            ids += encoded.ids[bool(anchor) :]
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        """The exact text of ids from the middle of a sequence, special tokens and leading space included."""
        text: str = self.tokenizer.backend_tokenizer.decode([self._anchor[1], *ids], False)
        return text.removeprefix(self._anchor[0])

    def escape(self, text: str) -> str:
        """A user's text, marked so that `encode` makes no control token of it."""
        return self._control.sub(lambda match: match[0] + BREAK, text)

    def plain_ids(self, question: str) -> list[int]:
        """The chat template around a question."""
        return self.encode(self._render(question), first=True)

    def thinking_ids(self, question: str) -> list[int]:
        """The prompt of budget forcing: the same, with the thinking opened."""
        return self._unopened_ids(question) + self.encode(self.format.open)

    def training_ids(self, question: str, thinking: str, answer: str) -> tuple[list[int], int]:
        """A whole sample, and the index of its first target: the opening delimiter."""
        prompt = self._unopened_ids(question)
        target = self.format.target(self.escape(thinking), self.escape(answer)) + self.end_of_turn
        return prompt + self.encode(target), len(prompt)

    def _unopened_ids(self, question: str) -> list[int]:
        text = self._render(question)
        return self.encode(text.rpartition(self.format.open.strip())[0] if self.opens_itself else text, first=True)

    def _render(self, question: str) -> str:
        system = [("system", self.escape(self.system))] if self.system else []
        text = self._template([*system, ("user", self.escape(self.prompt.replace(QUESTION, question)))], reply=True)
        if self.system == "" and text.count(self.end_of_turn) > 1:  # The template has added a system turn of its own.
            start = self.tokenizer.bos_token if "bos_token" in self.tokenizer.get_chat_template() else None
            return (start or "") + text.partition(self.end_of_turn)[2].lstrip()
        return text

    def _template(self, turns: list[tuple[str, str]], reply: bool) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            text: str = self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=reply, date_string=TODAY, enable_thinking=True
            )
        except TemplateError as error:
            fix = "unset the system prompt" if self.system else "correct its chat_template.jinja"
            raise UserError(f"the chat template of {self.folder} fails: {error}; {fix}") from error
        return text


def _load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer, LlamaTokenizer, PreTrainedTokenizerFast

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if isinstance(tokenizer, LlamaTokenizer) and (folder / "tokenizer.json").is_file():
            # DeepSeek's byte-level tokenizers name this class, which imposes SentencePiece's rules and so drops spaces.
            tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot load a tokenizer from {folder}: {cause}; name a Hugging Face model folder") from error
    if not tokenizer.chat_template or not tokenizer.eos_token:
        raise UserError(f"{folder} has no chat template or no end token; use an instruction-tuned model")
    return tokenizer
