"""Validation errors in a user's words, all at once."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def describe_problems(error: ValidationError, kind: type[BaseModel], subject: str) -> str:
    keys = list(_dotted_keys(kind))
    problems: dict[str, list[str]] = {}
    found: dict[str, str] = {}
    for detail in error.errors():
        path = [str(part) for part in detail["loc"]]
        if detail["type"] == "too_short" and detail["input"]:
            continue  # a list whose items were all refused, each with a cause of its own
        if detail["type"] == "extra_forbidden":
            problems[".".join(path)] = [f"no such key.{_similar_key(path, keys)}"]
            continue
        # Each failed alternative of a union reports on its own, under a name that is not a key.
        while path and ".".join(part for part in path if not part.isdecimal()) not in keys:
            path.pop()
        key = ".".join(path)
        message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if detail["type"] == "model_type":
            message = "should be a section of `key: value` lines"
        problems.setdefault(key, []).append(message)
        if not isinstance(detail["input"], dict):
            found[key] = f" (got {detail['input']!r:.60})"
    lines = [
        f"  {key + ': ' if key else ''}{', or '.join(dict.fromkeys(messages))}{found.get(key, '')}"
        for key, messages in problems.items()
    ]
    return "\n".join([f"{subject} has {len(lines)} problem{'s' * (len(lines) > 1)}:", *lines])


def _similar_key(path: list[str], keys: list[str]) -> str:
    """Compare last parts, so that a key in the wrong section is found too. Its own section goes first."""
    section = ".".join(path[:-1])
    by_leaf = {key.rpartition(".")[2]: key for key in sorted(keys, key=lambda k: k.rpartition(".")[0] == section)}
    close = get_close_matches(path[-1], list(by_leaf), n=1)
    if close and by_leaf[close[0]] == path[-1]:
        return " It belongs at the top level."
    return f" Did you mean '{by_leaf[close[0]]}'?" if close else ""


def _dotted_keys(kind: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        key = prefix + (field.alias or name)
        yield key
        for inner in (field.annotation, *get_args(field.annotation)):
            if get_origin(inner) is None and isinstance(inner, type) and issubclass(inner, BaseModel):
                yield from _dotted_keys(inner, f"{key}.")
