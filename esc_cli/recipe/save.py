"""Writing the fully resolved recipe beside a command's output, and comparing two of them."""

import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import yaml

from esc_cli.files import write_text
from esc_cli.recipe.schema import FORMAT, Recipe

RECIPE_FILE = "recipe.yaml"

_LIBRARIES = ("esc-cli", "numpy", "av", "soxr", "scikit-learn", "torch", "torchaudio", "onnxruntime", "timm")


def save_recipe(target: Path, recipe: Recipe, **provenance: object) -> None:
    values = recipe.model_dump(mode="json", by_alias=True, exclude={"provenance"})
    document = {
        "format": FORMAT,
        "command": recipe.COMMAND,
        **values,
        "provenance": {**provenance, "python": platform.python_version(), "libraries": dict(_versions())},
    }
    header = f"# To repeat this work: esc {recipe.COMMAND} --recipe {target.name}\n"
    write_text(target, header + yaml.safe_dump(document, sort_keys=False, allow_unicode=True))


def differences(stored: Recipe, wanted: Recipe) -> list[str]:
    """A line for each key that would change the result."""
    old, new = (dict(_flat(recipe.model_dump(mode="json", exclude=recipe.INCIDENTAL))) for recipe in (stored, wanted))
    return [f"  {key}: {old.get(key)} there, {new.get(key)} now" for key in new | old if old.get(key) != new.get(key)]


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _versions() -> Iterator[tuple[str, str]]:
    for name in _LIBRARIES:
        try:
            yield name.replace("-", "_"), version(name)
        except PackageNotFoundError:
            continue
