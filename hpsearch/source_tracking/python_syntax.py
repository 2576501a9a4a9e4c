"""Parse a script into a syntax tree, even if it was written for another Python version."""

import ast
import io
import re
import tokenize
import warnings
from importlib.util import decode_source
from pathlib import Path

UNPARSED_MARKER = "__hpsearch_unparsed__"
MAX_UNPARSED_STATEMENTS = 100
LAZY_IMPORT_PATTERN = re.compile(r"(?m)^([ \t]*)lazy[ \t]+(?=(import|from)\s)")  # Python 3.15
LAYOUT_TOKENS = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)
# Maps the keyword of an unparsed block header to the syntax that precedes its marker. The default is "if".
MARKER_KEYWORDS = {"elif": "elif", "except": "except", "case": "case _ if"}


def parse_file(path: Path) -> ast.Module | None:
    """Return the syntax tree of `path`, or None if it cannot be read or tokenized.

    A statement with unsupported syntax becomes the call `UNPARSED_MARKER(its source)`.
    """
    try:
        source = LAZY_IMPORT_PATTERN.sub(r"\1", decode_source(path.read_bytes()))
        with warnings.catch_warnings(action="ignore"):
            for _ in range(MAX_UNPARSED_STATEMENTS):
                try:
                    return ast.parse(source)
                except SyntaxError as error:
                    source = _replace_statement(source, error.lineno or 1)
    except SyntaxError, ValueError, RecursionError, OSError, tokenize.TokenError:
        pass  # the first trial reports the error
    return None


def _replace_statement(source: str, line_number: int) -> str:
    """Return `source` with the logical line at `line_number` replaced by a call of `UNPARSED_MARKER`.

    All line numbers are preserved.
    """
    tokens: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.NEWLINE and token.start[0] >= line_number:
            break
        if token.type == tokenize.NEWLINE:
            tokens = []
        elif token.type not in LAYOUT_TOKENS:
            tokens.append(token)
    if not tokens or any(token.string == UNPARSED_MARKER for token in tokens):
        raise SyntaxError(f"Line {line_number} has no statement to replace.")
    lines = source.split("\n")
    (first_line, column), last_line = tokens[0].start, tokens[-1].end[0]
    marker = f"{UNPARSED_MARKER}({'\n'.join(lines[first_line - 1 : last_line])!r})"
    if tokens[-1].string == ":":  # the header of a block, whose body is retained
        keyword = tokens[0].string
        marker = f"{MARKER_KEYWORDS.get(keyword, 'if')} {marker}:"
    lines[first_line - 1 : last_line] = [lines[first_line - 1][:column] + marker, *[""] * (last_line - first_line)]
    return "\n".join(lines)
