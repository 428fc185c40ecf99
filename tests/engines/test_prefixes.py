from array import array

from hypothesis import given
from hypothesis import strategies as st

from s1hpc.engines.embedded.prefixes import ROOT, PrefixTree

CAPACITY = 12


@given(st.lists(st.tuples(st.integers(0, 2), st.lists(st.integers(0, 2), max_size=6)), max_size=30))
def test_every_slot_of_a_path_holds_exactly_its_prefix(moves):
    tree, paths, texts, memory = PrefixTree(CAPACITY), [array("q") for _ in range(3)], [[], [], []], {}
    for at, text in moves:
        tree.release(paths[at])
        texts[at] = text
        tree.follow(paths[at], text[:-1])
        while len(paths[at]) < len(text) and tree.available:
            prefix = text[: len(paths[at]) + 1]
            memory[tree.grow(paths[at], prefix[-1])] = prefix

        held = {slot for path in paths for slot in path}
        assert ROOT not in held
        assert max(held, default=0) <= CAPACITY
        assert tree.available == CAPACITY - len(held)
        for path, text in zip(paths, texts, strict=True):
            assert [memory[slot] for slot in path] == [text[: end + 1] for end in range(len(path))]


def test_the_tail_of_what_was_released_longest_ago_is_evicted_first():
    tree, path = PrefixTree(6), array("q")
    texts = [[1, 1, 1], [2, 2, 2], [3, 3]]
    for text in texts:
        for token in text:
            tree.grow(path, token)
        tree.release(path)
    for text, cached in zip(texts, [1, 3, 2], strict=True):
        tree.follow(path, text)
        assert len(path) == cached
        tree.release(path)
