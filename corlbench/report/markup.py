"""Sheets as LaTeX, Markdown and HTML. Users' text stays text in each."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import jinja2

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
}
MAX_LATEX_LINES = 40
LATEX_START = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}"""


@attrs.frozen
class Section:
    sheets: Sequence[Sheet]
    figures: Mapping[str, bytes] = attrs.field(factory=dict)
    """SVG, by name."""


def _latex(text: str) -> str:
    # pdflatex stops at a character that it has no glyph for.
    escaped = (_LATEX.get(c) or (c if " " <= c <= "~" else f"{{[}}U+{ord(c):04X}]") for c in text)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", "".join(escaped))


def _latex_entry(entry: Entry) -> str:
    return rf"\textbf{{{_latex(entry.text)}}}" if entry.bold else _latex(entry.text)


def to_latex(sheet: Sheet) -> str:
    """A table that needs booktabs and graphicx, and shrinks if it is wider than the text."""
    lines = [" & ".join(map(_latex_entry, line)) + r" \\" for line in sheet.lines[:MAX_LATEX_LINES]]
    caption = f"{sheet.title}. {sheet.caption}"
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


def latex_document(sheets: Sequence[Sheet], figures: Sequence[str]) -> str:
    """The tables and figures in a document of their own, to look at before pasting."""
    tables = list(map(to_latex, sheets))
    for tenth in range(9, len(tables), 10):  # LaTeX can hold only so many tables back
        tables[tenth] += r"\clearpage"
    size = r"width=\linewidth,height=0.9\textheight,keepaspectratio"
    pictures = [rf"\noindent\includegraphics[{size}]{{{name}}}\par" for name in figures]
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
    return f"## {_markdown(sheet.title)}\n\n{_markdown(sheet.caption)}\n\n{table}"


def to_html(title: str, sections: Sequence[Section], links: Mapping[str, str] | None = None) -> str:
    """One page that needs no other file. `links` maps a cell's text to the page that it leads to."""
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = pages.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(title=title, sections=sections, links=links or {})
