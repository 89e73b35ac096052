"""Sheets as LaTeX, Markdown and HTML. Users' text stays text in each."""

import base64
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import jinja2

from corlbench.report.figures.picture import Picture
from corlbench.report.sheets import Entry, Sheet

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ or \midrule it would open an option
    "*": "{*}",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "–": "--",
    "−": "$-$",
    "×": r"$\times$",
    "…": r"\dots{}",
}
MAX_LATEX_LINES = 40
LATEX_START = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}"""


@attrs.frozen
class Link:
    text: str
    address: str
    note: str = ""


@attrs.frozen(kw_only=True)
class Section:
    """A part of a page, in the order shown. Without a title, each sheet shows its own."""

    title: str = ""
    paragraphs: Sequence[str] = ()
    commands: Sequence[str] = ()
    sheets: Sequence[Sheet] = ()
    folded: bool = False
    """Whether the sheets are hidden until the reader opens them."""
    pictures: Sequence[Picture] = ()
    links: Sequence[Link] = ()
    terms: Mapping[str, str] = attrs.field(factory=dict)


def _with_notes(sheet: Sheet) -> str:
    return " ".join([sheet.caption, *(f"{term}: {note}" for term, note in sheet.notes.items() if note)])


def _latex(text: str) -> str:
    # pdflatex stops at a character that it has no glyph for.
    escaped = (_LATEX.get(c) or (c if " " <= c <= "~" else f"{{[}}U+{ord(c):04X}]") for c in text)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", "".join(escaped))


def _latex_entry(entry: Entry) -> str:
    return rf"\textbf{{{_latex(entry.text)}}}" if entry.bold else _latex(entry.text)


def to_latex(sheet: Sheet) -> str:
    """A table that needs booktabs and graphicx, and shrinks if it is wider than the text."""
    lines = [" & ".join(map(_latex_entry, line)) + r" \\" for line in sheet.lines[:MAX_LATEX_LINES]]
    caption = f"{sheet.title}. {_with_notes(sheet)}"
    if len(sheet.lines) > MAX_LATEX_LINES:
        caption += f" The first {MAX_LATEX_LINES} of {len(sheet.lines):,} rows."
    return "\n".join(
        [
            r"\begin{table}[ht]",
            r"\centering",
            rf"\caption{{{_latex(caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in sheet.numeric)}}}",
            r"\toprule",
            " & ".join(map(_latex, sheet.headings)) + r" \\",
            r"\midrule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def latex_document(sheets: Sequence[Sheet], captions: Mapping[str, str]) -> str:
    """The tables, and the figures by their files' names, in a document to look at before pasting."""
    tables = list(map(to_latex, sheets))
    for tenth in range(9, len(tables), 10):  # LaTeX can hold only so many tables back
        tables[tenth] += r"\clearpage"
    pictures = [
        rf"\noindent\parbox{{\linewidth}}{{\centering\includegraphics{{{name}}}\par {_latex(caption)}}}\par\bigskip"
        for name, caption in captions.items()
    ]
    body = [r"\begin{document}", *tables, r"\clearpage", *pictures, r"\end{document}", ""]
    return "\n".join([LATEX_START, *body])


def _markdown(text: str) -> str:
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_|\[\]$~]", r"\\\g<0>", text)


def _markdown_entry(entry: Entry) -> str:
    return f"**{_markdown(entry.text)}**" if entry.bold else _markdown(entry.text)


def to_markdown(sheet: Sheet) -> str:
    rows = [
        list(map(_markdown, sheet.headings)),
        ["--:" if numeric else ":--" for numeric in sheet.numeric],
        *(list(map(_markdown_entry, line)) for line in sheet.lines),
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"## {_markdown(sheet.title)}\n\n{_markdown(_with_notes(sheet))}\n\n{table}"


def to_html(title: str, sections: Sequence[Section], navigation: Sequence[Link] = ()) -> str:
    """One page that needs no other file."""
    return _template().render(title=title, sections=sections, navigation=navigation)


@functools.cache
def _template() -> jinja2.Template:
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return pages.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
