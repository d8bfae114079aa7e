"""Making any name safe in Markdown and in pdflatex."""

import re

from pylatexenc import latexencode

# Half of pylatexenc's rules, as for Cyrillic and for an ogonek, need packages that a paper may not load.
_NEEDS_NO_PACKAGE = re.compile("(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲųΐ‑‚„])[ -\u017f\u0384-\u03ce\u2010-\u2030€™←-↓∞≈≠≤≥]")
_RULES = {
    code: text
    for code, text in latexencode.get_builtin_uni2latex_dict().items()
    if _NEEDS_NO_PACKAGE.match(chr(code))
}
# Braces keep the first three from being read as options of the line break before them.
_RULES |= str.maketrans({"[": "{[}", "]": "{]}", "*": "{*}", "|": "$|$", '"': r'\texttt{"}', "`": r"\`{}"})
_RULES |= str.maketrans(
    {"±": r"$\pm$", "−": "$-$", "\x7f": "(U+007F)", "†": r"$^\dagger$", "‡": r"$^\ddagger$"}
)
_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, _RULES)],
    unknown_char_policy=lambda char: f"(U+{ord(char):04X})",
    unknown_char_warning=False,
)


def latex(text: str) -> str:
    # TeX would join two hyphens into a dash.
    return re.sub("-(?=-)", "-{}", _ENCODER.unicode_to_latex(" ".join(text.split())))


def markdown(text: str) -> str:
    # An underscore inside a word has no meaning in Markdown, and is common in hparams.
    return re.sub(r"([\\`*|<\[$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))
