"""Rewrites the many spellings of an answer (LaTeX, Unicode, plain text) as one, with each word as «word»."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import permutations

from s1hpc.grading.math.words import is_word, mark

_SIGNS = {
    "MINUS SIGN": "-", "EN DASH": "-", "MULTIPLICATION SIGN": r"\cdot ", "MIDDLE DOT": r"\cdot ",
    "DOT OPERATOR": r"\cdot ", "DIVISION SIGN": "/", "FRACTION SLASH": "/", "PLUS-MINUS SIGN": r"\pm ",
    "SQUARE ROOT": r"\sqrt ", "INFINITY": r"\infty ", "UNION": r"\cup ", "ELEMENT OF": r"\in ",
    "LESS-THAN OR EQUAL TO": r"\le ", "LESS-THAN OR SLANTED EQUAL TO": r"\le ", "NOT EQUAL TO": r"\ne ",
    "GREATER-THAN OR EQUAL TO": r"\ge ", "GREATER-THAN OR SLANTED EQUAL TO": r"\ge ", "ALMOST EQUAL TO": r"\approx ",
    "DEGREE SIGN": r"^\circ ", "PRIME": "'", "EMPTY SET": r"\emptyset ", "ANGLE": r"\angle ", "IDEOGRAPHIC COMMA": ",",
    "DOUBLE-STRUCK CAPITAL R": r"\mathbb{R}", "DOUBLE-STRUCK CAPITAL Z": r"\mathbb{Z}", "EURO SIGN": "",
    "POUND SIGN": "", "YEN SIGN": "",
    **{f"GREEK SMALL LETTER {name.upper()}": f"\\{name} " for name in ("alpha", "beta", "theta", "pi", "rho", "omega")},
}  # fmt: skip
_UNICODE = {ord(unicodedata.lookup(name)): spelling for name, spelling in _SIGNS.items()}
_FUNCTIONS = r"sqrt|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|pi"
_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_PARENTHESES = r"\(((?:[^()]|\([^()]*\))*)\)"
_ARGUMENT = rf"{_GROUP}|\\[a-zA-Z]+|\w"
_TUPLE = r"\(((?:[^(),]+,){1,3}[^(),]+)\)"
_FONT = r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|mbox|math(?:rm|bf|it|sf)|operatorname|boldsymbol|bm)"

_Rule = tuple[str, str | Callable[[re.Match[str]], str]]


def _arguments(match: re.Match[str]) -> str:
    """A fraction's two arguments, in braces, with any fractions within them."""
    return "".join(
        f"{{{re.sub(match.re, _arguments, text[1:-1]) if text[0] == '{' else text}}}" for text in match.groups()
    )


def _text(match: re.Match[str]) -> str:
    """All letters set as text are words, but for constants, functions and the letters of options."""
    content = match[1][1:-1]
    if re.fullmatch(" +[A-Z]", content) and re.search(r"[\d}] *$", match.string[: match.start()]):
        return f" {mark(content.strip())} "
    if "\\" in content or re.fullmatch(rf" *(?:{_FUNCTIONS}|[eid]|\(?[A-E]\)?) *", content):
        return f" {content} "
    return " " + re.sub(r"(?<!«)\b[^\W\d_]{2,}|(?<![«(])\b[a-zF-Z]\b(?![ (]*[-+=^_<>(])", _marked, content) + " "


def _marked(match: re.Match[str]) -> str:
    return mark(match[0])


def _system(match: re.Match[str]) -> str:
    """A list of equations or, for a function in pieces, of pairs of a value and its condition."""
    rows = [re.split(r",? ?&(?! ?[=<>]) ?(?:\\text\{ ?(?:if|for) ?\})?", row) for row in match[1].split(r"\row")]
    if all(len(row) == 2 and row[0].strip() and "=" not in row[0] for row in rows):
        return ", ".join(f"({value}; {condition.strip(' ,;.')})" for value, condition in rows)
    return match[1].replace("&", " ")


def _repeating(match: re.Match[str]) -> str:
    whole, fixed, period = match.groups()
    value = Fraction(f"{whole or 0}.{fixed}0") + Fraction(int(period), 10 ** len(fixed) * (10 ** len(period) - 1))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _mixed(match: re.Match[str]) -> str:
    whole, above, below = (int(group) for group in match.groups() if group)
    return rf"\frac{{{whole * below + above}}}{{{below}}}" if above < below else match[0]


def _parts(match: re.Match[str]) -> str:
    """Numbered parts are a tuple: their order counts."""
    parts = re.split(r"[;,.]? \(?«?(?:[2-5]|ii+|II+|[b-d])»? ?\)(?= ?[^-+^,) ])", match[1])
    return "(" + "; ".join(f"({part.strip()})" for part in parts) + ")"


def _progression(match: re.Match[str]) -> str:
    *given, last = map(int, re.findall(r"\d+", match[0]))
    terms = list(range(given[0], last + 1, max(given[1] - given[0], 1)))
    fits = 0 < len(terms) <= 100 and terms[: len(given)] == given and terms[-1] == last
    return ", ".join(map(str, terms)) if fits else match[0]


def _permutations(match: re.Match[str]) -> str:
    orders = dict.fromkeys(permutations(item.strip() for item in match[1].split(",")))
    return ", ".join(f"({', '.join(order)})" for order in orders)


_CHARACTERS: list[_Rule] = [
    # In a data set written without raw strings, \text has become a tab and "ext".
    (r"[\t\r](?=ext|imes|heta|an\b|ight|ho\b)", lambda m: repr(m[0])[1:3]),
    (r"[⁰¹²³⁴-⁹⁻]+", r"^{\g<0>}"),
    (r"[₀-₉]+", r"_{\g<0>}"),
    (r"[¼-¾⅐-⅞]", r" \g<0>"),
    (r"[①-⑨](?=[①-⑨])", r"\g<0>, "),
    (r"[«»]|\A\s*(?:\*\*|\")|(?:\*\*|\")\s*\Z|\bo'clock", ""),
]
_SPELLINGS: list[_Rule] = [
    # The rules run in order. First, the damage that data sets suffer: doubled or lost backslashes, a lost \text.
    (r"\s+", " "),
    (r"\\\\(?=(?:[dt]?frac|sqrt|pi|text|left|right|[bB]ig+|cdot|times|infty|circ|sin|cos|cup)\b)(?!.*\\end)", r"\\"),
    (r"\\\\|\\(?=[-\d].*\\end)", r" \\row "),
    (r"\\[hv]?phantom ?(?:\{[^{}]*\}|\S)|(?<![\w}])\{\}", ""),
    (r"(?<![\w}^\]\\])(?<![\w}] )\{([a-zA-Z]{3,})\}|(?<![a-z])(?<![a-z] )\{(or|and)\}", r"\\text{\1\2}"),
    # Layout: systems of equations, digits in groups, sizes and spaces
    (r"\\left ?\\\{ ?\\begin\{\w+\}(?:\{[lcr]+\})?(.*?)\\end\{\w+\} ?\\right\.", _system),
    (r"\\begin\{(?:cases|aligned)\}(.*?)\\end\{\w+\}", _system),
    (r"(?<=\d)(?:\{,\}|,\\! ?|\\[,; ] ?| )(?=\d{3}(?![\d/]))", ""),
    (r"\\(?:left|right)\.|\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle|rm|bf|boxed)(?![a-zA-Z])|\\!", ""),
    (r"\\\$ ?(\d[\d,]*(?<!,)(?:\.\d+)?)(?= *$)", r"\1 «dollar»"),
    (r"(?:\\?\$|\\[][()]|\\[,;: ]|\\q?quad|[~ ])+", " "),
    # One name for each symbol
    (r"\\[dtc](frac|binom)", r"\\\1"),
    (r"\\([lg]e|ne)(?:qslant|q|(?![a-zA-Z]))", r"\\\1 "),
    (
        r"<=|>=|!=(?= ?\S+$)|\\[lg]t\b",
        lambda m: {"<=": r"\le ", ">=": r"\ge ", r"\lt": "<", r"\gt": ">"}.get(m[0], m[0]),
    ),
    (r"\\(?:mid|[lr]?vert)(?![a-zA-Z])", "|"),
    (r"\\langle", "("),
    (r"\\rangle", ")"),
    (r"\\varnothing|\\\{ *\\\}", r"\\emptyset"),
    (r"\*\*", "^"),
    (r"\*|\\times", r"\\cdot "),
    (r"\\div", "/"),
    (r"\\[lc]dots|\.\.\.", r"\\dots"),
    (r"\\(?:vec|overrightarrow|mathbf|mathit|boldsymbol) ?\{([a-zA-Z])\}", r" \1"),
    (r"(?<=\d)\{([,:])\}(?=\d)", lambda m: m[1].replace(",", ".")),
    (
        r"(?<![a-zA-Z])(?:\\operatorname ?\{(arc)?(c)?tg\}|\\?(arc)?(c)?tg\b)",
        lambda m: rf"\{m[1] or m[3] or ''}{'cot' if m[2] or m[4] else 'tan'} ",
    ),
    (r"\{([^{}]+)\\choose([^{}]+)\}", r"\\binom{\1}{\2}"),
    (r"\{([^{}]+)\\over(?![a-z])([^{}]+)\}", r"\\frac{\1}{\2}"),
    (r"\\lg(?![a-z])", r"\\log_{10}"),
    (r"\bmph\b", "mi/h"),
    (r"\( ?(?:\\bmod|\\mod|\\(?:text|mathrm|operatorname)\{ ?mod ?\}) ?(\w+) ?\)|\\[pb]?mod ?(\w+)", r"\\pmod{\1\2}"),
    (r"\+ ?(?=\\infty)", ""),
    # Words. Ordinal endings and subscripts are none; in mathematics, `is_word` decides.
    (rf"(?<=\d)(?:\^\{{?)? ?(?:{_FONT} ?\{{ ?)?(?:st|nd|rd|th)\b(?: ?\}}){{0,2}}(?![^{{]*\}})", " "),
    (rf"_(?:\{{ ?{_FONT} ?\{{ ?(\w+) ?\}} ?\}}|{_FONT}\{{(\w+)\}})", r"_{\1\2}"),
    (r"\b([apAP])\. ?([mM])\b\.?", r"\1\2"),
    (r"\^ ?(?:\{ ?\\circ ?\}|\\circ)|\\(?:text)?degree", "°"),
    (rf"{_FONT} ?({_GROUP})", _text),
    (rf"{_FONT} ?({_GROUP})", _text),
    (rf"(?<![\\a-zA-Z])«?({_FUNCTIONS})»?(?![a-zA-Z])", r"\\\1 "),
    (r"(?<![\\«_a-zA-Z])(?<!_\{)(?<!begin\{)(?<!end\{)[a-zA-Z]{2,}", lambda m: mark(m[0]) if is_word(m) else m[0]),
    (r"(?<![«\w])[\u0400-\u04ff\u3040-\u9fff]+|(?<=\d)[\u3040-\u9fff]+", _marked),
    (
        r"(?<=\d) +(?:[msgL](?= ?(?:\^\{?[23]\}?|/ ?s(?:\^\{?2\}?)?)?[ .]*$)|h(?= \d+ «min»))",
        lambda m: mark(m[0].strip()),
    ),
    # Units, among which count degrees, percent and the base of a numeral
    (r"» ?/ ?«?([a-z]+)»?", r"» «per» «\1»"),
    (r"«(\w+)» ?\^ ?\{?([23])(?!\d)\}?", lambda m: f"«{'square' if m[2] == '2' else 'cubic'}» «{m[1]}»"),
    (r"(?<=»)[-'](?=«)|(?<=»)'s\b", " "),
    (r"(\\(?:sin|cos|tan|cot|sec|csc)(?:\^\{?\d\}?)?)[ ({]*?(\()?([\d.]+) ?°(?(2)\))", r"\1(\3\\pi/180)"),
    (r"(\d+) ?° ?(\d+) ?'", lambda m: rf"\frac{{{int(m[1]) * 60 + int(m[2])}}}{{60}}°"),
    (r"° ?(?=[-+]|\\cdot|\\pm|[a-z]\b)", " "),
    (r"° ?(?:«?([CFf])\b»?)?", lambda m: f" «degree» {mark(m[1]) if m[1] else ''}"),
    (r"\\?%", " «percent» "),
    (r"(?<![\w\\{])\(?(\d[\dA-F.]*)\)?_(?:\{ ?\(?(\d+)\)? ?\}|(\d+))", r"\1 «base\2\3»"),
    (r":00(?= *«[ap]m»)", ""),
    # Usage: min for minimum, a decimal comma, (im)possible for yes or no, `1/2 x`, `0.(3)`
    (r"«min»(?= *[=:])", "«minimum»"),
    (r"^ *(\d+),(\d\d?)(?= +«\w+» *$)", r"\1.\2"),
    (r"^ *(?:«(?:it|he|she|they|is)» )*(?:«not» «possible»|«impossible»|«cannot»)[ .]*$", "«no»"),
    (r"^ *(?:«(?:it|he|she|they|is)» )*«(?:possible|can)»[ .]*$", "«yes»"),
    (r"(?<![\w.^/])(\d+) ?/ ?(\d+)(?= [a-z\\])(?! \\(?:cdot|le|ge|row|end|cup|approx))", r"\\frac{\1}{\2}"),
    (r"(?<=^0\.)(\d*)\((\d+)\)(?= *$)", r"\1\\overline{\2}"),
    # Every argument in braces
    (rf"(\^|\\sqrt) ?{_PARENTHESES}", r"\1{\2}"),
    (r"(\^|\\sqrt) ?(-?\d+(?:\.\d+)?|[a-zA-Z])", r"\1{\2}"),
    (r"_ ?(\w)", r"_{\1}"),
    (rf"(?<=\\frac) ?({_ARGUMENT}) ?({_ARGUMENT})", _arguments),
    (rf"\bC ?_({_GROUP}) ?\^({_GROUP})", r"\\binom\1\2"),
    # Repeating decimals, mixed numbers and `4.5e33`, in forms that `number` reads
    (r"(\d*)\.(\d*)\\(?:overline|bar|dot) ?\{?(\d+)\}?", _repeating),
    (r"(?<![\w.^/])(\d+)(?: *\\frac\{(\d+)\}\{(\d+)\}| +(\d+)/(\d+))(?! ?[\d^])", _mixed),
    (r"(?<![\w.])(\d*\.?\d+)[eE](\+?\d+|(?<=\.\d[eE])-\d+|-\d+(?= *(?:$|«)))", r"\1\\cdot 10^{\2}"),
    (r" +", " "),
    (r"^[ =]+|[ .,;]+$", ""),
    # Shorthand for several values
    (r"^\(?«?(?:1|i|I|a)»? ?\)(?=.* \(?«?(?:2|ii|II|b)»? ?\) ?[^-+^,) ])(.*)", _parts),
    (r"(?<![^ {,])(?<![-+^] )\d{1,4}(?:, ?\d{1,4})+,? ?\\dots ?,? ?\d{1,4}(?= ?(?:$|,|\\\}))", _progression),
    (rf"^{_TUPLE}[ ,(]*«and»(?: «(?:all|its|it|their)»)* «permutation»\)?$", _permutations),
    (rf"^(?:«(?:all|any|the)» )*«permutation» «of» {_TUPLE}$", _permutations),
]


def normalise(text: str) -> str:
    text = _rewrite(text.replace("\f", "\\f").replace("\b", "\\b").replace("\a", "\\a"), _CHARACTERS)
    return _rewrite(unicodedata.normalize("NFKC", text.translate(_UNICODE)).translate(_UNICODE), _SPELLINGS)


def _rewrite(text: str, rules: list[_Rule]) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def squeeze(text: str) -> str:
    """Without the spaces that mean nothing."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def outermost(text: str, pattern: str) -> Iterator[re.Match[str]]:
    """The matches that no bracket encloses. An interval may close with another bracket than it opened with."""
    depth = 0
    for match in re.finditer(rf"(?P<open>[([{{]|\\begin)|(?P<close>[)\]}}]|\\end)|{pattern}", text):
        depth += bool(match["open"]) - bool(match["close"])
        if depth == 0 and not match["open"] and not match["close"]:
            yield match


def split(text: str, pattern: str) -> tuple[list[str], list[str]]:
    """The parts between the outermost matches, and those matches."""
    matches = list(outermost(text, pattern))
    starts, ends = [0, *(match.end() for match in matches)], [*(match.start() for match in matches), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)], [m[0] for m in matches]
