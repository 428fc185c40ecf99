"""Reads a normalised answer as values, equations, tuples, intervals and lists of those."""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import product

from s1hpc.grading.math.intervals import INFINITY, MINUS_INFINITY, REALS, intersection, interval, without
from s1hpc.grading.math.nodes import Group, Node, Value, members
from s1hpc.grading.math.notation import outermost, split
from s1hpc.grading.math.words import COPULAS, QUALIFIERS, SCALES, VERBS, Words, words_in

_SEPARATOR = r"(?:[,;] ?)?«(?:and|or)»|[,;]|\\(?:cup|lor|vee|land|wedge|row)(?![a-z])"
_RELATION = r"[<>]|\\(?:le|ge|ne)(?![a-z])"
_VARIABLE = r"(?:[a-zA-Z]|\\(?:alpha|beta|theta|lambda|omega|phi|varphi|mu))(?:_\{\w+\}|(?<=[fg])\([a-z]\))?"
_MATRIX = r"[([]? ?\\begin\{(?:[pb]?matrix|array)\}(?:\{[lcr]+\})?((?:(?!\\end).)*)\\end\{\w+\} ?[)\]]?"
_NOTHING = (
    r"\\emptyset|«none»|«empty» «set»|«dne»|(?:«it» )?«doe» «not» «exist»"
    r"|(?:«there» «(?:is|are)» )?«no»(?: «real»)? «(?:solution|root)»"
)
_THOUSANDS = r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)"


def join_thousands(text: str) -> str:
    """Read `1,250` as one number, except in a tuple, interval or set."""
    visible = re.sub(r"(?<!\\)[{}]", " ", text)
    for match in reversed(list(outermost(visible, _THOUSANDS))):
        text = text[: match.start()] + match[0].replace(",", "") + text[match.end() :]
    return text


def is_name(text: str) -> bool:
    """Whether the left side of an equation only names the right, as `f(x)` and `|AB|` do and `x + y` does not."""
    return not text[:1].isdigit() and not any(outermost(text.replace("^{-1}", ""), r"[-+^]"))


@lru_cache(10_000)  # which also keeps `_solutions` from doubling the work at each level of brackets
def read(text: str) -> Node:
    if solutions := _solutions(text):
        return solutions
    parts, separators = split(text, _SEPARATOR)
    if VERBS & (words := set(words_in(text))) and "or" not in words:
        parts = _joined_clauses(parts)
    items = [_item(spelling) for part in parts if part for spelling in _signs(part)]
    if all(separator in (",", "«and»") for separator in separators):
        items = intersection(items) or items
    if len(items) == 1:
        return items[0]
    # The members of a union are pooled. A set of sets keeps its shape.
    pooled = r"\cup" in separators or any(isinstance(item, Group) and item.interval for item in items)
    return Group("list", tuple(member for item in items for member in (members(item) if pooled else [item])))


def _solutions(text: str) -> Node | None:
    """`x = 1, y = 2 or x = 3, y = 4` as two pairs."""
    parts, _ = split(text, "«or»|;")
    solutions = [members(read(part)) for part in parts] if len(parts) > 1 and "=" in text else []
    names = {tuple(item.name for item in solution) for solution in solutions}
    if len(names) == 1 and len(set(*names) - {""}) > 1:
        return Group("list", tuple(Group("()", tuple(solution)) for solution in solutions))
    return None


def _joined_clauses(parts: list[str]) -> list[str]:
    """Join each clause of a sentence that holds no quantity to a neighbour that does."""
    joined: list[str] = []
    for part in parts:
        if joined and not (has_quantity(part) and has_quantity(joined[-1])):
            joined[-1] += f" «and» {part}"
        else:
            joined.append(part)
    return joined


def has_quantity(text: str) -> bool:
    """Whether there is more to it than words and the letters that name things."""
    return bool(re.search(r"[\d+^]|\\(?!triangle|angle)", re.sub(r"«.*?»|_\{\w+\}", "", text)))


def _signs(text: str) -> list[str]:
    """Each choice of signs for ±. They are independent, unless a ∓ ties them together."""
    pieces = re.split(r"\\(pm|mp)(?![a-z])", text)
    signs = pieces[1::2]
    if not 0 < len(signs) <= 4 or "\\{" in text:
        return [text]
    tied = [["+-"[(sign == "mp") ^ flip] for sign in signs] for flip in (False, True)]
    spellings = []
    for choice in tied if "mp" in signs else product("+-", repeat=len(signs)):
        pieces[1::2] = choice
        spellings.append(re.sub(r"(^|[(,={]) ?\+", r"\1", "".join(pieces)))
    return spellings


def _item(text: str) -> Node:
    if re.fullmatch(r"\\mathbb ?\{?R\}?|«(?:all|any)» «real»(?: «number»)?(?: [a-z])?", text):
        return REALS
    if re.fullmatch(_NOTHING, text):
        return Value("", ("none",))
    if re.fullmatch("«infinitely» «many»(?: «solution»)?|«infinite»|«infinity»", text):
        return INFINITY
    if any(outermost(text, "«")):
        return _phrase(text)
    if (remark := re.fullmatch(r"(.*\S) ?\(([^()\d]*«[^()\d]*)\)", text)) and "," not in text:
        return _labelled(_item(remark[1]), words_in(remark[2]))
    if len(sides := split(text, r"\\approx")[0]) == 2:
        if re.fullmatch(f"(?:{_VARIABLE})?", sides[0]):
            return replace(_item(sides[1]), name=sides[0])
        exact = _item(sides[0])
        return replace(exact, rounded=sides[1]) if isinstance(exact, Value) else exact
    if len(sides := split(text, r"=|\\in(?![a-z])")[0]) > 1:
        node = replace(read(sides[-1]), name=sides[0])
        return node if isinstance(node, Value) or is_name(sides[0]) else Group("=", (Value(sides[0]), node))
    sides, signs = split(text, _RELATION)
    if signs:
        return _relation(sides, signs)
    sides, _ = split(text, r"(?:-|\\setminus|\\backslash) ?(?=\\\{)")
    if len(sides) == 2 and (rest := without(_item(sides[0]), read(sides[1]))):
        return Group("list", tuple(rest), interval=True)
    if len(sides := split(text, ":")[0]) > 2:
        return Group(":", tuple(map(Value, sides)))
    return _bracketed(re.sub(r"^[A-Z] ?(?=\([^()]*,)", "", text)) or Value(text)  # a point may have a label


def _phrase(text: str) -> Node:
    """The values among words. Each takes the words that follow it, and the first those before it too."""
    text = re.sub(r"(?<=») ?[:=]", " «is» ", text)
    text = re.sub(r"(?<=») ?\( ?«?[a-zA-Z]»? ?\)", " ", text)
    text = re.sub(r"(?:(?<=») a|^[aA])(?= «(?!(?:is|will|has|win|can)»))", " «a» ", text)
    parts, marks = split(re.sub(r"^- ?(?=«)", "«minus» ", text), "«.*?»")
    words = list(words_in("".join(marks)))
    # Beside a quantity, a lone letter is the name of something.
    places = [index for index, part in enumerate(parts) if has_quantity(part)]
    places = places or [index for index, part in enumerate(parts) if re.search(r"\w", part)]
    if not places:
        return Value("", tuple(words))
    # What stands before "is" says which quantity is meant; only what follows can qualify its value.
    subject = max((index for index in range(places[0]) if words[index] in COPULAS), default=0)
    words[:subject] = ["the" if word in QUALIFIERS else word for word in words[:subject]]
    items = [
        _labelled(_item(parts[place]), tuple(words[place if order else 0 : [*places, None][order + 1]]))
        for order, place in enumerate(places)
    ]
    return items[0] if len(items) == 1 else Group("phrase", tuple(items))


def _labelled(node: Node, words: Words) -> Node:
    if isinstance(node, Group):
        return replace(node, items=tuple(_labelled(item, words) for item in node.items))
    if power := sum(SCALES.get(word, 0) for word in words):
        node = replace(node, text=rf"{node.text}\cdot 10^{{{power}}}")
    return replace(node, words=node.words + tuple(word for word in words if word not in SCALES))


def _bracketed(text: str) -> Node | None:
    if match := re.fullmatch(_MATRIX, text):
        rows = [tuple(read(cell.strip()) for cell in row.split("&")) for row in match[1].split(r"\row") if row.strip()]
        if len(rows) == 1 or all(len(row) == 1 for row in rows):
            return Group("()", tuple(cell for row in rows for cell in row))
        return Group("matrix", tuple(Group("()", row) for row in rows))
    match = re.fullmatch(r"(\\?\{|[([])(.*?)(\\?\}|[)\]])", text)
    if not match or _closes_early(match[2]):
        return None
    opening, inside, closing = match[1], match[2].strip(), match[3]
    if "{" in opening:
        if builder := re.fullmatch(rf"{_VARIABLE} ?(?:\\in ?\\mathbb\{{R\}} ?)?[|:](.+)", inside):
            return read(builder[1].strip())
        node = read(inside)
        return replace(node, braced=True) if isinstance(node, Group) and node.kind == "list" else node
    parts, _ = split(inside, "[,;]")
    if len(parts) == 1:
        return read(inside) if opening + closing == "()" else None
    items = tuple(map(read, parts))
    if len(items) > 2:
        return Group("()", items)
    return interval(opening, items[0], items[1], closing, known=opening + closing != "()")


def _closes_early(inside: str) -> bool:
    depth = 0
    return any((depth := depth + (1 if bracket in "([{" else -1)) < 0 for bracket in re.findall(r"[][(){}]", inside))


def _relation(sides: list[str], signs: list[str]) -> Node:
    """Bounds on one variable become an interval."""
    if set(signs) <= {">", r"\ge"} and any(sides):
        sides, signs = sides[::-1], ["<" if sign == ">" else r"\le" for sign in reversed(signs)]
    values = [read(side) for side in sides]
    variables = [index for index, side in enumerate(sides) if re.fullmatch(_VARIABLE, side)]
    if len(sides) == 3 and 1 in variables and len(variables) < 3:
        variables = [1]
    elif len(variables) > 1:
        variables = [index for index in variables if sides[index] == "x"]
    if signs == [r"\ne"] and variables == [0] and (rest := without(REALS, values[1])):
        return Group("list", tuple(replace(item, name=sides[0]) for item in rest), interval=True)
    if set(signs) <= {"<", r"\le"} and (variables == [1] if len(sides) == 3 else variables and len(sides) == 2):
        at = variables[0]
        low, opening = (values[at - 1], "(" if signs[0] == "<" else "[") if at else (MINUS_INFINITY, "(")
        high, closing = (values[-1], ")" if signs[-1] == "<" else "]") if at < len(signs) else (INFINITY, ")")
        return replace(interval(opening, low, high, closing), name=sides[at])
    return Group(" ".join(signs), tuple(values))
