"""Detect secrets, and replace them with a mask in text and in parameter values."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
MIN_SECRET_LENGTH = 6  # A shorter value is masked only after its name, since it would also match ordinary text.
FRAGMENT_LENGTH = 12  # Truncated or wrapped text is masked where it has this many consecutive characters of a secret.

SECRET_WORD = re.compile(
    r"\w*(password|passwd|passphrase|secret|credential)s?|authorization|webhook"
    r"|(?!sub|(mon|don|tur|hoc|joc|whis|hot)key)\w+(key|token)"
)
# These words indicate a secret unless they follow one of NON_SECRET_QUALIFIERS, as in `pad_token` and `sort_key`.
AMBIGUOUS_WORDS = {"key", "token", "auth", "pass", "pwd", "pat", "pin", "otp", "dsn", "cookie"}
NON_SECRET_QUALIFIERS = {
    *("pad", "eos", "bos", "unk", "sep", "cls", "mask", "special", "start", "end", "stop", "next", "per", "max", "min"),
    *("placeholder", "initializer", "sort", "metric", "label", "text", "input", "output", "target", "primary", "group"),
    *("column", "feature", "image", "monitor", "cache", "forward", "backward", "first", "second", "single", "multi"),
}
NON_SECRET_SUFFIXES = {
    *("file", "path", "dir", "sock", "name", "type", "count", "len", "length", "size", "dim", "error", "limit"),
    *("mode", "method", "column", "dropout", "rate", "ratio", "loss", "acc", "accuracy", "pattern"),
}
URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)([^/\s]{1,2000})(?=@)|(://)([\w.~%-]{20,2000})(?=@)")
NAME_CANDIDATE = re.compile(r"key|token|auth|pass|pwd|secret|credential|webhook")
NAME_START = re.compile(r"[\w.-]*\Z")
# Matches the rest of a name and then its value, as in NAME=x, --name x, 'NAME': 'x' and '--name', 'x'.
ASSIGNMENT = re.compile(
    r"""(?P<suffix>[\w.-]{0,80}+)(?P<separator>["']?\s?[=:]\s?|["'],\s?(?=["'])|\ )(?P<scheme>["']?(?:Bearer|Basic)\ )?
    (?:(?P<quote>["'])(?P<quoted>[^\n]{1,4000}?)(?P=quote)|(?P<bare>[^\s"'&,;)}]+))""",
    re.VERBOSE,
)
NON_SECRET_VALUE = re.compile(r"(?i)[-+]?\d{1,5}|[-+]?\d*\.\d+(e[-+]?\d+)?%?|true|false|none|null|yes|no|auto|--.*|")


def is_secret_name(name: str) -> bool:
    """Return whether a variable, flag or parameter called `name` probably holds a key, token or password."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not words or words[-1] in NON_SECRET_SUFFIXES or words == ["pwd"]:
        return False
    return any(
        SECRET_WORD.fullmatch(word) or (word in AMBIGUOUS_WORDS and previous not in NON_SECRET_QUALIFIERS)
        for previous, word in pairwise(["", *words])
    )


def _find_secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each URL password in `text`, and of each value that follows a secret-like name."""
    for url in URL_PASSWORD.finditer(text):
        yield url.span(2 if url[2] else 4)
    lower_case = text.encode("ascii", "replace").lower().decode()  # Unlike str.lower, this preserves offsets.
    for candidate in NAME_CANDIDATE.finditer(lower_case):
        prefix = NAME_START.search(text, max(0, candidate.start() - 80), candidate.start())
        if not prefix or not (match := ASSIGNMENT.match(text, candidate.end())):
            continue
        name, group = text[prefix.start() : match.end("suffix")], "quoted" if match["quoted"] else "bare"
        if not name.startswith("--") and (match["separator"] == " " or "," in match["separator"]):
            continue  # Only a flag is separated from its value by a space or a comma.
        is_prose = name.lower() in AMBIGUOUS_WORDS and name.islower() and match["separator"] == ": "  # "bad key: x"
        if not is_prose and is_secret_name(name) and not NON_SECRET_VALUE.fullmatch(match[group]):
            yield match.span(group)


def find_secrets_in_text(text: str) -> set[str]:
    """Return the URL passwords in `text`, and the values that follow secret-like names."""
    return {text[start:end] for start, end in _find_secret_spans(text)}


def find_secrets_in_variables(variables: Mapping[str, str]) -> set[str]:
    """Return the values of `variables` that have secret-like names, and the secrets embedded in any value."""
    secrets = {value for name, value in variables.items() if is_secret_name(name)}
    secrets = {value for value in secrets if not NON_SECRET_VALUE.fullmatch(value)}
    return secrets.union(*map(find_secrets_in_text, variables.values()))


def find_secrets_in_argv(argv: Sequence[str]) -> set[str]:
    """Return the values of the secret-like flags in `argv`, and the secrets embedded in any argument."""
    flags = {flag: value for flag, value in pairwise(argv) if re.fullmatch(r"--?[\w.-]+", flag)}
    flags |= {
        name: value for name, _, value in (argument.partition("=") for argument in argv) if " " not in name and value
    }
    return find_secrets_in_variables(flags).union(*map(find_secrets_in_text, argv))


def _list_encodings(secret: str) -> set[str]:
    """Return the encodings in which a program may print `secret`, including each line of a multi-line secret."""
    encodings = {
        secret,
        repr(secret)[1:-1],
        json.dumps(secret)[1:-1],
        unquote(secret),
        *map(str.strip, secret.splitlines()),
    }
    encodings.add(quote(secret, safe="", errors="surrogateescape"))
    return {encoding for encoding in encodings if len(encoding) >= MIN_SECRET_LENGTH}


def _replace_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Return `text` with each of `spans`, a (start, end) pair, replaced by `MASK`. Overlapping spans are merged."""
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _find_occurrences(text: str, values: Iterable[str]) -> Iterator[tuple[int, int]]:
    for value in values:
        if value in text:
            yield from (match.span() for match in re.finditer(re.escape(value), text))


class SecretMasker:
    """Mask known secret values, URL passwords, and any value that follows a secret-like name."""

    def __init__(self, secrets: Iterable[str] = (), private_values: Iterable[str] = ()) -> None:
        """Create a masker for `secrets` and for the secrets in this process's environment variables.

        `private_values` may or may not be secrets. They are masked only in text, and only where they occur in full.
        """
        self._secrets = set().union(*map(_list_encodings, {*secrets, *find_secrets_in_variables(os.environ)}))
        self._values = self._secrets.union(*map(_list_encodings, private_values))
        self._numbers = {float(value) for value in self._values if value.isdecimal()}

    def mask_text(self, text: str) -> str:
        return _replace_spans(text, [*_find_occurrences(text, self._values), *_find_secret_spans(text)])

    def mask_bytes(self, content: bytes | bytearray) -> bytes:
        """Return `content` with its secrets masked. All other bytes are preserved, even if they are invalid UTF-8."""
        return self.mask_text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def mask_excerpt(self, text: str) -> str:
        """Return `text` with its secrets masked, including any substring of `FRAGMENT_LENGTH` characters of a secret.

        Use this for a short `text` that may have been truncated in the middle of a secret.
        """
        fragments = {
            secret[start : start + FRAGMENT_LENGTH]
            for secret in self._secrets
            for start in range(len(secret) - FRAGMENT_LENGTH + 1)
        }
        return self.mask_text(_replace_spans(text, _find_occurrences(text, fragments | self._values)))

    def is_secret_metric(self, name: str, value: float) -> bool:
        """Return whether `name` contains a secret, or `value` is a secret that consists of digits."""
        return value in self._numbers or any(secret in name for secret in self._secrets)


def _mask_value(name: str, value: Any, is_fixed: bool) -> Any:
    if isinstance(value, dict):
        return {key: _mask_value(str(key), item, is_fixed) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mask_value(name, item, is_fixed) for item in value)
    if not isinstance(value, str):
        return value
    if is_fixed and is_secret_name(name) and len(value) >= MIN_SECRET_LENGTH:
        return MASK
    return _replace_spans(value, _find_secret_spans(value))


def mask_choices(name: str, values: list[Any]) -> list[Any]:
    """Return the `values` of parameter `name` with their secrets masked.

    Return `values` unchanged if masking would make two values equal.
    """
    masked_values = [_mask_value(name, value, is_fixed=len(values) == 1) for value in values]
    return masked_values if len(set(map(repr, masked_values))) == len(values) else values
