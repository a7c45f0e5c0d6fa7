"""Reduces a text to what it says, without its case, spacing and a sentence's punctuation.

A mark stays wherever it may carry meaning, as in `O-`, `(45.20)`, `5'` and `a.b@x.com`.
"""

import unicodedata

import regex

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’‚ʼ′", "'")
    | dict.fromkeys("“”„″«»「」『』", '"')
    | dict.fromkeys("‐‑‒–—−", "-")
    | dict.fromkeys("。｡।॥۔؟", ". ")
    | dict.fromkeys("、､،؛", ", ")
    | {"…": "... ", "\u00ad": "", "\u200b": ""}
    | {chr(wide): chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}
)
_SENTENCE_MARK = regex.compile(
    r"""
    (?<meaningful> (?<![^\s("']) \w\S{0,64}(?:@|://)\S*[\w/]              # An address.
      | (?<![\w-]) \w[\w-]{0,64} (?:\.[\w-]+)* \.[a-z]{2,}                  # A host, or a file.
      | \( [^()\d]{0,4} \d[\d.,'\s]* [^()\d]{0,4} \) (?!\ ?\d)       # An accountant's negative.
      | (?<=\d) ['"] | (?<=\w) ['.:] (?=\w) | (?<=\d) , (?=\d) | (?<![\w.]) \. (?=\d)
    )
    | [.,;:!?¿¡'"()] | (?<=\w) - (?=\w) | (?<=\S\ ) -+ (?=\ +\S)
    """,
    regex.VERBOSE,
)
_TERM = regex.compile(r"\d+|\S")
_ENCLOSED = regex.compile(r"""(['"])(.*)\1""", regex.DOTALL)


def plain_forms(text: str) -> list[tuple[str, ...]]:
    """Return two forms. The second keeps all marks, so that `A.B` can agree with `A. B`."""
    text = unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY).casefold()).strip()
    if enclosed := _ENCLOSED.fullmatch(text):
        text = enclosed[2]
    unmarked = _SENTENCE_MARK.sub(lambda mark: mark["meaningful"] or " ", text)
    forms = (unmarked, text.rstrip(". "))
    return [tuple(_TERM.findall(form)) or (text,) for form in forms]
