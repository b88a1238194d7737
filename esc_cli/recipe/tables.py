"""The schema of ablation tables, and of the recipe that `esc ablate` writes."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from esc_cli.recipe.schema import Number, Rate, Recipe, Section, TrainRecipe, Whole

Name = Annotated[str, Field(min_length=1)]


def _figures(value: object) -> list[object]:
    listed = value if isinstance(value, list | tuple) else [value]
    return [figure.removesuffix("%") if isinstance(figure, str) else figure for figure in listed]


class _Part(Section):
    @model_validator(mode="before")
    @classmethod
    def _empty_keys_change_nothing(cls, values: object) -> object:
        return (
            {key: value for key, value in values.items() if value is not None} if isinstance(values, dict) else values
        )


class Line(_Part):
    """A row or a column of an ablation table."""

    name: Name
    set: dict[str, JsonValue] = Field(default_factory=dict)  # recipe values
    sample_rate: Rate | None = None  # sets audio.sample_rate, and scales every length in samples to match
    blocks: Annotated[Whole, Field(ge=1, le=8)] | None = None  # repeats the last of model.widths until it has so many
    # A row's published accuracies in percent, by column.
    paper: Annotated[tuple[Number | None, ...], BeforeValidator(_figures)] = ()

    @model_validator(mode="before")
    @classmethod
    def _recipe_values_are_under_set(cls, values: object) -> object:
        strays = values.keys() & TrainRecipe.model_fields.keys() - {"name"} if isinstance(values, dict) else None
        if strays:
            raise ValueError(f"'{min(strays)}' is a recipe value, and belongs under `set`")
        return values


class Place(Section):
    """Cells of a table. What is left out stands for every row or column, and their mean is tested."""

    row: Name | None = None
    column: Name | None = None


class Claim(Section):
    text: Name
    better: Place
    worse: Place


class AblationTable(_Part):
    title: Name
    recipe: Name = "ptfmsan-short"  # the budget, unless --recipe gives another
    rows: Annotated[tuple[Line, ...], Field(min_length=1, max_length=100)]
    columns: Annotated[tuple[Line, ...], Field(min_length=1, max_length=20)] = (Line(name="accuracy"),)
    claims: tuple[Claim, ...] = ()

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        rows, columns = [row.name for row in self.rows], [column.name for column in self.columns]
        if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
            raise ValueError("two rows or two columns have the same name")
        for line in (*self.rows, *self.columns):
            if {"data", "fold"} & set(line.set):
                raise ValueError(f"'{line.name}' sets data or fold, but all cells must be tested on the same clips")
        for row in self.rows:
            if row.paper and len(row.paper) != len(columns):
                raise ValueError(f"row '{row.name}' should have a paper figure for each of {len(columns)} columns")
        for claim in self.claims:
            for place in (claim.better, claim.worse):
                for kind, name, names in (("row", place.row, rows), ("column", place.column, columns)):
                    if name not in (None, *names):
                        known = ", ".join(f"'{known}'" for known in names)
                        raise ValueError(f"the claim '{claim.text}' names the {kind} '{name}', but there are {known}")
            if not self.pairs(claim):
                raise ValueError(f"the claim '{claim.text}' compares a cell with itself")
        return self

    def pairs(self, claim: Claim) -> list[tuple[tuple[str, str], tuple[str, str]]]:
        """Each (row, column) that the claim calls better, and the one that it calls worse."""
        pairs = (
            (
                (claim.better.row or row.name, claim.better.column or column.name),
                (claim.worse.row or row.name, claim.worse.column or column.name),
            )
            for row in self.rows
            for column in self.columns
        )
        return sorted({(better, worse) for better, worse in pairs if better != worse})


class AblateRecipe(Recipe):
    COMMAND = "ablate"

    name: str
    table: AblationTable
    base: TrainRecipe  # with the data, the fold and the first seed
    seeds: Annotated[Whole, Field(ge=1, le=100)] = 1

    def essentials(self) -> dict[str, JsonValue]:
        return self.base.essentials()  # a folder may hold several tables, of one budget
