"""Recipe files: read through `extends` and `--set`, validated with all errors at once, written and compared."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from esc_cli.errors import UsageError, require_known_format
from esc_cli.files import write_text
from esc_cli.recipe.schema import FORMAT, Recipe, Section

Values = dict[str, Any]

MAX_BYTES = 2**18
MAX_DEPTH = 16

_TEXT_KEYS = ("name", "description", "title", "text", "row", "column")  # kept as typed: `off` and `0.10` are names
_LIBRARIES = ("esc-cli", "numpy", "av", "soxr", "scikit-learn", "torch", "torchaudio", "onnxruntime", "timm")


def shipped_recipes(subfolder: str = "") -> dict[str, Path]:
    folder = Path(str(files("esc_cli.shipped_recipes")), subfolder)
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}


def find_recipe(name: str, beside: Path = Path()) -> Path:
    """A file of that name if there is one, else a shipped recipe."""
    path, shipped = beside / Path(name).expanduser(), shipped_recipes()
    key = name.lower().removesuffix(".yaml")
    if path.is_file():
        return path
    if key in shipped:
        return shipped[key]
    if path.is_dir():
        inside = f" Did you mean {path / 'recipe.yaml'}?" if (path / "recipe.yaml").is_file() else ""
        raise UsageError(f"'{name}' is a folder, not a recipe.{inside}")
    if path.exists():
        raise UsageError(f"'{name}' is a pipe or a device. Save the recipe as a file.")
    raise UsageError(f"There is no recipe or file called '{name}'.{suggestion(key, shipped)} `esc recipes` lists them.")


def load_recipe[Kind: Recipe](
    kind: type[Kind], name: str | None, options: Mapping[str, Any] | None = None, settings: Iterable[str] = ()
) -> Kind:
    """Later wins: what the recipe extends, the recipe, `--set` settings, then options that are not None."""
    values: Values = {}
    if name is not None:
        path = find_recipe(name)
        values = _with_parents(path, kind, ())
        if "name" in kind.model_fields:
            values.setdefault("name", path.stem)
    for setting in settings:
        values = merge(values, _parse_setting(setting))
    values |= {key: value for key, value in (options or {}).items() if value is not None}
    return validate(kind, values, f"Recipe '{name}'" if name else "The command")


def validate[Checked: Section](kind: type[Checked], values: Values, subject: str) -> Checked:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise UsageError(describe_problems(error, kind, subject)) from None


def merge(base: Values, changes: Values) -> Values:
    merged = dict(base)
    for key, value in changes.items():
        is_section = isinstance(merged.get(key), dict)
        # A section whose keys are all commented out reads as None, and changes nothing.
        merged[key] = merge(merged[key], value or {}) if is_section and isinstance(value, dict | None) else value
    return merged


def read_document(path: Path) -> Values:
    """One YAML file, less its format version, which is checked."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is too large to be a recipe: the limit is {MAX_BYTES // 1024} KiB.")
    values = _parse(path.read_bytes(), f"Recipe {path}")
    if not isinstance(values, dict):
        raise UsageError(f"Recipe {path} should hold `key: value` lines. `esc recipes quick` prints an example.")
    found = values.pop("format", FORMAT)
    if not str(found).isdecimal():
        raise UsageError(f"Recipe {path}: format should be a whole number, not '{found}'.")
    require_known_format(f"Recipe {path}", int(found), FORMAT)
    return values


def _with_parents(path: Path, kind: type[Recipe], children: tuple[Path, ...]) -> Values:
    if path.resolve() in children or len(children) > MAX_DEPTH:
        raise UsageError(f"Recipe {path} extends itself, or more than {MAX_DEPTH} others in a chain.")
    values = read_document(path)
    if (command := values.pop("command", kind.COMMAND)) != kind.COMMAND:
        raise UsageError(f"Recipe {path} is for `esc {command}`, not `esc {kind.COMMAND}`.")
    if "extends" not in values:
        return values
    if not (parent := values.pop("extends")):
        raise UsageError(f"Recipe {path}: extends is empty. Name a recipe, or remove the line.")
    parent_path = find_recipe(str(parent), path.parent)
    inherited = _with_parents(parent_path, kind, (*children, path.resolve()))
    return merge({key: value for key, value in inherited.items() if key not in ("name", "description")}, values)


def _parse_setting(setting: str) -> Values:
    key, equals, text = setting.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"--set takes KEY=VALUE, such as train.epochs=10, not '{setting}'.")
    return _nested(key.strip(), _parse(text, f"--set {key}"))


def _nested(dotted_key: str, value: Any) -> Values:
    key, _, rest = dotted_key.lower().replace("-", "_").partition(".")
    return {key: _nested(rest, value) if rest else value}


class _Loader(yaml.SafeLoader):
    """Safe loading that also takes dotted keys in any letter case, and refuses what would mislead."""

    depth = 0

    def peek(self, index: int = 0) -> Any:
        """Text copied from a web page has no-break spaces, also as its indents."""
        return " " if (character := super().peek(index)) == "\xa0" else character

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent) or self.depth > MAX_DEPTH:
            problem = f"recipes take no aliases, and no more than {MAX_DEPTH} levels; use `extends`"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        values: Values = {}
        seen = set()
        for key_node, value_node in node.value:
            key = str(key_node.value).lower()
            if key in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key}' is given twice", problem_mark=key_node.start_mark)
            seen.add(key)
            value = self.construct_object(value_node, deep=True)
            if key in _TEXT_KEYS and isinstance(value_node, yaml.ScalarNode) and value is not None:
                value = value_node.value
            values = merge(values, _nested(key, value))
        return values


# YAML 1.1 reads 010 as eight and 1:30 as ninety. Those stay text, and the schema decides.
_Loader.add_constructor(
    "tag:yaml.org,2002:int", lambda _, node: int(node.value) if node.value.isdecimal() else node.value
)


def _parse(text: bytes | str, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{where}{line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{where} cannot be read ({str(error).splitlines()[0]}). Save it as UTF-8 YAML.") from None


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
    old, new = (dict(_flat(recipe.essentials())) for recipe in (stored, wanted))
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


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def describe_problems(error: ValidationError, kind: type[BaseModel], subject: str) -> str:
    keys = list(_dotted_keys(kind))
    problems: dict[str, list[str]] = {}
    found: dict[str, str] = {}
    for detail in error.errors():
        # After `model` comes its kind, which is no key.
        path = [str(part) for before, part in pairwise(("", *detail["loc"])) if before != "model"]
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
        if detail["type"] in ("model_type", "model_attributes_type"):
            message = "should be a section of `key: value` lines"
        if detail["type"] == "union_tag_invalid":
            message = "kind should be one of {expected_tags} (got {tag!r:.60})".format(**detail["ctx"])
        problems.setdefault(key, []).append(message)
        if not isinstance(detail["input"], dict):
            found[key] = f" (got {detail['input']!r:.60})"
    lines = [
        f"  {key + ': ' if key else ''}{', or '.join(dict.fromkeys(messages))}{found.get(key, '')}"
        for key, messages in problems.items()
    ]
    return "\n".join([f"{subject} has {len(lines)} {'problems' if len(lines) > 1 else 'problem'}:", *lines])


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
