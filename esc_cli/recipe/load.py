"""From a recipe's name or file, through `extends` and `--set`, to a validated recipe."""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from esc_cli.errors import UsageError, require_known_format
from esc_cli.recipe.problems import describe_problems, suggestion
from esc_cli.recipe.schema import FORMAT, Recipe, Section

Kind = TypeVar("Kind", bound=Recipe)
Checked = TypeVar("Checked", bound=Section)
Values = dict[str, Any]

MAX_BYTES = 2**18
MAX_DEPTH = 16

_TEXT_KEYS = ("name", "description", "title", "text", "row", "column")  # kept as typed: `off` and `0.10` are names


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


def load_recipe(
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


def validate(kind: type[Checked], values: Values, subject: str) -> Checked:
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
    version = values.pop("format", FORMAT)
    if not str(version).isdecimal():
        raise UsageError(f"Recipe {path}: format should be a whole number, not '{version}'.")
    require_known_format(f"Recipe {path}", int(version), FORMAT)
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
