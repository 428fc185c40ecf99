"""Guesses which traces a method will draw next, so that a GPU can decode them while it would otherwise idle.

A trace is the same whenever it is decoded, and a method pays only for what it reads. So a guess changes no outcome.
"""

from dataclasses import dataclass

MOST_TRACES_AHEAD = 16


@dataclass(kw_only=True)
class Lookahead:
    """Follows one method on one sample of a problem."""

    prompt: str | None = None
    """That of its latest trace."""
    length: int = 0
    """The furthest that it has asked to think."""
    _drawn: int = 0
    _guessed: int = 0
    _is_serial: bool = False

    def note_start(self, index: int, prompt: str | None) -> None:
        if index < self._drawn:
            return
        # A method that runs its traces side by side starts them all before it thinks in any.
        self._is_serial = self.length > 0 and index == self._drawn
        self._drawn = index + 1
        self.prompt = prompt

    def note_thinking(self, length: int) -> None:
        self.length = max(self.length, length)

    def next_guess(self) -> int | None:
        """The number of a trace that has neither been drawn nor guessed."""
        index = max(self._drawn, self._guessed)
        if not self._is_serial or index >= self._drawn + MOST_TRACES_AHEAD:
            return None
        self._guessed = index + 1
        return index
