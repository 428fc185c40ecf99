"""What the rules know of English: units, number words, and the words that change what a value means."""

import re

Words = tuple[str, ...]


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _spellings(table: str) -> dict[str, str]:
    return {spelling: entry.split("/")[0] for entry in table.split() for spelling in entry.split("/")}


_UNITS = _spellings(
    """mm/millimeter/millimetre cm/centimeter/centimetre dm/decimeter m/meter/metre km/kilometer/kilometre nm
    inch/inches ft/foot/feet yd/yard mi/mile mg/milligram g/gram kg/kilogram lb/lbs/pound oz/ounce ton/tonne
    ml/milliliter/millilitre l/liter/litre gallon/gal ms/millisecond second/s min/minute h/hr/hrs/hour day week
    month year am pm dollar/usd cent euro yuan degree/deg rad/radian percent square/sq/squared cubic/cubed
    c/celsius f/fahrenheit k/kelvin j/joule kj ev kev mev n/newton w/watt kw v/volt hz khz mhz pa kpa mol"""
)
_SYNONYMS = _spellings("yes/true no/false none/nothing maximum/max minimum/minimal")
_CARDINALS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty"""
_ORDINALS = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth"
_NUMBERS = {word: str(value) for words in (_CARDINALS, _ORDINALS) for value, word in enumerate(words.split())}
SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
"""Powers of ten."""

COPULAS = _set("is are was were be equal")
VERBS = COPULAS | _set("will has have had can must should win won need")
_ARTICLES = _set("a an the")
_LINKS = _set("of in on at to by for with and as")
_EMPTY = _set("it each all any every there answer only exactly about approximately unit value total")
_FILLER = _ARTICLES | _LINKS | COPULAS | _EMPTY
_GENERIC = _set("player number integer triangle quadrant angle function team")
"""Nouns that the question supplies, so that an answer may leave them out."""
NEGATIONS = _set("not no never cannot neither except if unless otherwise maybe perhaps impossible but than")
QUALIFIERS = _set(
    """least most more less fewer greater over under above below up between from when multiple divisible power factor
    divisor mod modulo even odd prime composite positive nonnegative nonzero rational root twice half quarter negative
    minus plus dozen factorial infinitely"""
)
_SHORT = _set("is of in to or no if on it be by as at the and for are not all any yes per has was can odd one two")


def is_word(letters: re.Match[str]) -> bool:
    """Whether a run of letters in mathematics is a word, as `east` and `cm` are, or a product, as `abc` is."""
    run, before, after = letters[0], letters.string[: letters.start()], letters.string[letters.end() :]
    if run.lower() in _UNITS and re.search(r"[\d}] $" if run in ("mg", "nm", "pa") else r"[\d}a-z][ /]?$", before):
        return True
    apart = not re.search(r"[-+{^/]\s*$|\d$", before) and not re.match(r"\s*[+^}]", after)
    if run.lower() in _SHORT and run[1:].islower():
        return len(run) > 2 or run.lower() == "no" or (apart and " " in letters.string)
    if not re.search("[aeiou]", run, re.I) or re.fullmatch("[a-eh-kp-rx-z]{1,3}|[a-e]+|a[m-z]*[xyz]", run):
        return False
    return (len(run) > 2 and apart and run[1:].islower()) or len(run) > 4 or run in ("YES", "NO")


def mark(word: str) -> str:
    """A word in its one spelling."""
    word = word.lower()
    singular = word[:-1] if len(word) > 3 and re.search("[^sui]s$", word) else word
    return f"«{_UNITS.get(word) or _UNITS.get(singular) or _SYNONYMS.get(word) or singular}»"


def words_in(text: str) -> Words:
    return tuple(re.findall("«(.*?)»", text))


def content(words: Words) -> Words:
    return tuple(word for word in words if word not in _FILLER)


def units(words: Words) -> set[str]:
    return {word for word in words if word in _UNITS or re.match(r"base\d", word)}


def is_measure(word: str) -> bool:
    """Whether a word, as it is written, belongs to the number before it."""
    return word.lower() in SCALES or bool(units(words_in(mark(word))))


def spelled_number(words: Words) -> tuple[str, Words]:
    """The digits of the only number among the words, if there is one, and the other words."""
    found = [word for word in words if word in _NUMBERS]
    if len(found) != 1:
        return "", words
    return _NUMBERS[found[0]], tuple(word for word in words if word != found[0])


def same_labels(gold: Words, answer: Words) -> bool | None:
    """Whether the words around two equal values let them stand. Leaving a unit out is fine; changing it is not."""
    first, second = units(gold), units(answer)
    if first and second and ((first ^ second) & {"square", "cubic"} or not (first <= second or second <= first)):
        return False
    first, second = set(content(gold)) - _GENERIC, set(content(answer)) - _GENERIC
    # A gold "at least 5" answers a question that asks for the least.
    if (first ^ second) & (NEGATIONS | QUALIFIERS) - ({"least", "most"} - second):
        return None
    return first <= second or second <= first or None


def same_words(gold: Words, answer: Words) -> bool | None:
    """Two answers in words alone. Rules cannot tell a paraphrase from a different answer, so they seldom say no."""
    short, long = sorted((gold, answer), key=len)
    kept, full = ([word for word in content(words) if word not in _GENERIC] for words in (short, long))
    if not kept or not full:
        return content(short) == content(long) != () or None
    if kept == full:
        return len(set(short) & _GENERIC | set(long) & _GENERIC) < 2 or None
    if len(kept) == 1 and {kept[0], full[0]} <= {"yes", "no"} and not {"yes", "no"} <= set(full):
        return kept[0] == full[0]
    return _states(long, tuple(word for word in short if word not in _ARTICLES)) or None


def _states(sentence: Words, phrase: Words) -> bool:
    """Whether the phrase is a whole part of a sentence that denies nothing, as "Petya" is of "Petya will win"."""
    if set(sentence) & NEGATIONS or not any(map(_is_verb, sentence)):
        return False
    padded = ("the", *sentence, "of")
    return any(
        padded[start : start + len(phrase)] == phrase
        and padded[start - 1] in _ARTICLES | COPULAS
        and ((after := padded[start + len(phrase)]) in _LINKS | _GENERIC or _is_verb(after))
        for start in range(1, len(sentence) - len(phrase) + 2)
    )


def _is_verb(word: str) -> bool:
    return word in VERBS or (len(word) > 4 and word.endswith("ed"))
