"""The schema of a cohort: agents with one kind of learner, their ages and covariates."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationInfo, model_validator

from boundedbayes.config.base import (
    Name,
    ScenarioValidationError,
    StrictInteger,
    locate_errors,
    require_known_name,
    resolve_relative_path,
)
from boundedbayes.config.distributions import Quantity, list_covariates, validate_quantity
from boundedbayes.config.limits import MAX_AGENTS
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.learners.settings import (
    BUILT_IN_PARAMETERS,
    RULE_BY_PARAMETER,
    Learner,
    Parameters,
)
lazy from boundedbayes.data.footnotes import reject_footnotes
lazy from boundedbayes.data.tables import read_table

AGE = ParameterSpec("age", lower=0, upper=200)
_ID_COLUMNS = ("participant", "agent")


def _read_participants(source: Any, info: ValidationInfo) -> Any:
    """A cohort's table as a list of values per column, so that a saved scenario is complete."""
    if source is None:
        return None
    if isinstance(source, dict):
        return {name: _convert_column(values) for name, values in source.items()}
    table = read_table(resolve_relative_path(source, info), expect=("age", *_ID_COLUMNS))
    reject_footnotes(table)
    columns: dict[str, Any] = {}
    if "participant" in table:
        columns["participant"] = table.parse_labels("participant")
    if "age" in table:
        columns["age"] = table.parse_numbers("age", minimum=AGE.lower, maximum=AGE.upper)
        reason = "but every agent needs an age. Fill it in, or remove the row."
        table.reject_rows(~table.find_filled_cells("age"), "age", reason)
    covariates = table.parse_other_columns([*columns, *_ID_COLUMNS])
    for name in covariates:
        table.reject_spreadsheet_errors(name)
    columns |= covariates
    return {name: _convert_column(values) for name, values in columns.items()}


def _convert_column(values: Any) -> Any:
    """A list, with None for NaN."""
    column = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(column, list | tuple):
        return column
    return [None if value != value else value for value in column]


def _tag_column(values: Any) -> str:
    has_text = isinstance(values, list | tuple) and any(isinstance(value, str) for value in values)
    return "<text>" if has_text else "<numbers>"


type Column = Annotated[
    Annotated[tuple[float | None, ...], Tag("<numbers>")]
    | Annotated[tuple[str | None, ...], Tag("<text>")],
    Discriminator(_tag_column),
]


class Cohort(Learner):
    """A group of agents with one kind of learner."""

    writes_defaults = True

    cohort: Name = "agents"
    """The name, which also keys the agents' random numbers."""
    size: Annotated[int, Field(ge=1, le=MAX_AGENTS), StrictInteger] | None = None
    """The number of agents. With a `table`, one per row."""
    age: Quantity | None = None
    """In years: a number or a distribution."""
    covariates: dict[Name, Quantity] = Field(default_factory=dict)
    """Other numbers that describe an agent, for `log_linear` and `column`."""
    table: Annotated[
        dict[Name, Column] | None,
        BeforeValidator(
            _read_participants, json_schema_input_type=str | dict[str, list[Any]] | None
        ),
    ] = None
    """Real people's `age` and covariates: a data file, or a list of values per column."""
    agent_class: type | None = None
    """Python only: a subclass of `LearnerAgent` with its own behaviour."""

    @property
    def agent_count(self) -> int:
        """`size`, which validation has filled in."""
        return self.size or 0

    @property
    def drawn_covariates(self) -> dict[str, Quantity]:
        """The age and covariates that do not come from the table, in the order they are drawn."""
        return self.covariates if self.age is None else {"age": self.age, **self.covariates}

    @property
    def numeric_covariates(self) -> list[str]:
        return [*self._list_numeric_columns(), *self.drawn_covariates]

    def apply_changes(self, changes: Learner) -> Cohort:
        """This cohort with some settings replaced. A new rule replaces the old one."""
        settings = self.get_specified()
        rule_keys = changes.specified_parameters.keys() & RULE_BY_PARAMETER.keys()
        if changes.rule is not None or rule_keys - self.parameter_specs.keys():
            settings = {k: v for k, v in settings.items() if k not in {"rule", *RULE_BY_PARAMETER}}
        return Cohort.model_validate(settings | changes.get_specified())

    def require_parameter(self, name: str) -> ParameterSpec:
        """The declaration of one of this cohort's parameters."""
        if name not in self.parameter_specs:
            rule = self.update_rule
            names = " and ".join(f"`{name}`" for name in rule.list_parameter_names())
            raise ScenarioValidationError(
                f"Cohort {self.cohort!r} updates by {names or type(rule).__name__}, so it has no "
                f"`{name}` to change."
            )
        return self.parameter_specs[name]

    def validate_covariates(self, parameters: Parameters) -> None:
        """Refuse a curve over a covariate that this cohort does not have."""
        for name, quantity in parameters.specified_parameters.items():
            self._require_covariates(quantity, self.numeric_covariates, name)

    def _list_numeric_columns(self) -> list[str]:
        columns = (self.table or {}).items()
        return [name for name, values in columns if _tag_column(values) == "<numbers>"]

    def _require_covariates(self, quantity: Quantity, available: list[str], *location: str) -> None:
        for covariate in list_covariates(quantity):
            if covariate == "age" and "age" not in available:
                raise ScenarioValidationError(
                    f"This needs an `age`, and cohort {self.cohort!r} has none.", *location
                )
            require_known_name("numeric covariate", covariate, available, *location)

    @model_validator(mode="after")
    def _validate_cohort(self) -> Self:
        self._validate_size()
        self._validate_parameter_names()
        available = self._list_numeric_columns()
        if "age" in (self.table or ()) and "age" not in available:
            raise ScenarioValidationError("The table's `age` column must hold numbers.", "table")
        if self.age is not None:
            with locate_errors("age"):
                self._require_covariates(validate_quantity(self.age, AGE), available)
            available.append("age")
        for name, quantity in self.covariates.items():
            self._require_covariates(quantity, available, "covariates", name)
            available.append(name)
        self.validate_covariates(self)
        return self

    def _validate_size(self) -> None:
        if self.table is not None:
            lengths = {len(values) for values in self.table.values()}
            if len(lengths) != 1 or 0 in lengths:
                raise ScenarioValidationError(
                    "The table needs at least one row, and equally long columns.", "table"
                )
            if self.size not in (None, row_count := lengths.pop()):
                raise ScenarioValidationError(
                    f"The table has {row_count} rows. Leave `size` out.", "size"
                )
            self._fill_defaults(size=row_count)
        if self.size is None:
            raise ScenarioValidationError(
                "Give the number of agents as `size`, or a `table` of people. "
                "For a fit, any size will do."
            )

    def _validate_parameter_names(self) -> None:
        for name in self.__pydantic_extra__:
            with locate_errors(name):
                self.require_parameter(name)
        specified = self.specified_parameters
        for spec in (*self.update_rule.parameters, *self.choice_model.parameters):
            if spec.default is None and spec.name not in specified:
                raise ScenarioValidationError(
                    "This key is required.", *self.get_parameter_key(spec.name).split(".")
                )
        specs = self.parameter_specs
        for name in _DESIGN_NAMES.intersection(specs):
            raise ScenarioValidationError(
                f"The name {name!r} is already in use. Rename the parameter."
            )
        reserved = {"agent", "cohort", "condition", "order", *BUILT_IN_PARAMETERS, *specs}
        ages = [] if self.age is None else ["age"]
        for name in (*ages, *(self.table or ()), *self.covariates):
            if name in reserved:
                raise ScenarioValidationError(
                    f"The name {name!r} is already in use. Rename the covariate or column."
                )
            reserved.add(name)


_DESIGN_NAMES = {"agent", "condition", "order", *Cohort.model_fields} - {*Learner.model_fields}
