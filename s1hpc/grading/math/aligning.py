"""Brings two normalised answers to the same terms, where what one means depends on the other."""

import re

_SET = r"\\in ?(?:\\mathbb ?\{?[NZQRC]\}?|[NZQR]\b)(?:[_^]\{[^{}]*\}|\^[+*])*"
_SIGNED = "non|negative|nonnegative|natural"
_KIND = rf"(?: ?«(?:an?|any|some|all|every|arbitrary|real|positive|integer|number|constant|{_SIGNED})»| an?\b)"
_BOUND = rf"«?(?P<a>[a-zA-Z])\b»?(?:, ?[a-z]\b)*(?: ?{_SET}| «(?:is|are)»{_KIND}+)?"
_QUANTIFIER = re.compile(
    r"(?<=[^ (]),? ?(?P<open>\( ?)?"
    rf"(?:(?:«(?:for|where|with)»|\\forall){_KIND}* ?{_BOUND}|(?<=[ ,(])(?P<b>[a-zA-Z]) ?{_SET})"
    r"(?(open) ?\))(?= ?(?:$|,|;|«and»|«or»))"
)
_OPTION = re.compile(r"\( ?([A-E]) ?\) ?(?![-+^,]? ?(?:«(?:or|and)»|\([A-E]\)))(.*)|([A-E])(?:[.:)] (.*))?")
_PERIODIC = re.compile(r"[-+] ?\d* ?(?:\\frac\{)?(?:[knm] ?\\pi|\\pi ?[knm])|[knm] ?\\pi ?[-+\\]")
_COLUMN = re.compile(r"\( ?\\begin\{array\}\{[lc]\}([^&\\]+)\\row([^&\\]+)\\end\{array\} ?\)")
_CHAIN = re.compile(r"^((?:[a-z] ?= ?){2,})([^=,«]+)$")
_LETTER = re.compile(r"\\[a-zA-Z]+|«.*?»|([a-zA-Z])")


def align(gold: str, answer: str) -> tuple[str, str]:
    return _parameters(*_conventions(*_options(gold, answer)))


def renamed(text: str, old: str, new: str) -> str:
    """Swap two letters, so that one that is in use is not captured."""
    return _LETTER.sub(lambda match: {old: new, new: old}.get(match[0], match[0]), text)


def _options(gold: str, answer: str) -> tuple[str, str]:
    """Of "(B) 12", keep the letter if both sides have one, else the value."""
    first, second = _OPTION.fullmatch(gold), _OPTION.fullmatch(answer)
    if first and second:
        return first[1] or first[3], second[1] or second[3]
    return (first and first[2]) or gold, (second and second[2]) or answer


def _conventions(gold: str, answer: str) -> tuple[str, str]:
    """A gold `log` is the natural one, and `[x]` the floor, if the answer takes them so.

    So are 16:30 a time after noon, `2,5` a decimal, a column of two a binomial coefficient, and `a = b = 1` two values.
    """
    if re.search("«[ap]m»", gold) and (clock := re.fullmatch(r"(1[3-9]|2[0-3])(?::00|(:\d\d))", answer)):
        answer = f"{int(clock[1]) - 12}{clock[2] or ''} «pm»"
    if r"\ln" in answer and r"\ln" not in gold and r"\log" not in answer:
        gold = re.sub(r"\\log(?! ?_)", r"\\ln", gold)
    if r"\lfloor" in answer and r"\lfloor" not in gold:
        gold = re.sub(r"(?<!sqrt)\[([^][,]+)\]", r"\\lfloor \1\\rfloor ", gold)
    if re.fullmatch(r"-?\d+,\d\d?", gold) and re.fullmatch(r"-?\d+\.\d+(?: «\w+»)*", answer):
        gold = gold.replace(",", ".")
    if not re.search(r"[,;]|\\begin", answer):
        gold = _COLUMN.sub(r"\\binom{\1}{\2}", gold)
    if "," in gold + answer:
        gold, answer = (_CHAIN.sub(_unchained, text) for text in (gold, answer))
    return gold, answer


def _unchained(match: re.Match[str]) -> str:
    return ", ".join(f"{name} = {match[2]}" for name in re.findall("[a-z]", match[1]))


def _parameters(gold: str, answer: str) -> tuple[str, str]:
    """Drop "for all x" and the like, and give a free parameter the gold's name for it, unless their sets differ."""
    sets = [set(re.findall(r"\\in ?(?:\\mathbb ?\{?)?([NZQRC])\b", text)) for text in (gold, answer)]
    if all(sets) and sets[0].isdisjoint(sets[1]):
        return gold, answer
    free = {match["a"] or match["b"] for text in (gold, answer) for match in _QUANTIFIER.finditer(text)}
    gold, answer = (_QUANTIFIER.sub("", text) for text in (gold, answer))
    if _PERIODIC.search(gold) and _PERIODIC.search(answer):
        free |= set("knm")
    if re.match(r"[a-zA-Z] ?\([a-z]\) ?=", gold):  # the constant of a family of functions
        free |= set("cCk")
    first, second = (
        set(_LETTER.findall(re.sub(r"(?:\([^()]*\)|[^=,])*=", "", text))) - {""} for text in (gold, answer)
    )
    if len(first - second) == len(second - first) == 1 and (first ^ second) & free:
        answer = renamed(answer, *(second - first), *(first - second))
    return gold, answer
