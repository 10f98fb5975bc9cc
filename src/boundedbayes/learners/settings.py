"""The schema of learners. Its numeric keys come from the parameters that their owners declare."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    PlainValidator,
    Tag,
    create_model,
    model_validator,
)

from boundedbayes._core.array_types import Array, Floats
from boundedbayes.config.base import (
    CaseInsensitive,
    ConfigModel,
    Names,
    ScenarioValidationError,
    locate_errors,
    require_known_name,
)
from boundedbayes.config.component import Component
from boundedbayes.config.distributions import Quantity, validate_quantity
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.registry import is_built_in, iterate_subclasses, validate_kind
from boundedbayes.config.serialization import to_plain_data
from boundedbayes.inference.base import TRUST
from boundedbayes.inference.concepts.methods import Inference
from boundedbayes.inference.concepts.parameters import NESTED_PARAMETERS, PARTICLES
from boundedbayes.inference.concepts.second_order_rater import RATER_COLUMN, Rater
from boundedbayes.inference.finite.base import UPDATE_NOISE
from boundedbayes.responses import ChoiceModel
from boundedbayes.responses.choice import CHOICE_PARAMETERS, PREDICTIVE_COLUMN
from boundedbayes.responses.confidence import STOP_AT, ConfidenceRating
from boundedbayes.responses.measures import MEASURES, Measure, MeasureFunction
from boundedbayes.responses.probability_report import ProbabilityReport
from boundedbayes.rules import ALTERNATIVE_RULES, COHORT_KEY_RULES, FORGETTING, UpdateRule

RULE_BY_PARAMETER = {spec.name: rule for rule in COHORT_KEY_RULES for spec in rule.parameters}
COMMON_PARAMETERS = (
    FORGETTING,
    UPDATE_NOISE,
    *ProbabilityReport.parameters,
    *CHOICE_PARAMETERS,
    *ConfidenceRating.parameters,
    STOP_AT,
    TRUST,
)
"""The parameters that a learner has under any rule and choice model."""
BUILT_IN_PARAMETERS = {
    spec.name: spec
    for spec in (*(s for rule in COHORT_KEY_RULES for s in rule.parameters), *COMMON_PARAMETERS)
}
_COMPONENT_KEYS: dict[str, type[Component]] = {"rule": UpdateRule, "response": ChoiceModel}
_DumpedAsConfig = PlainSerializer(lambda value: to_plain_data(value, resolved=False))


def _declare_field(spec: ParameterSpec) -> Any:
    validated = Annotated[Quantity, AfterValidator(partial(validate_quantity, spec=spec))]
    return validated | None, Field(None, description=spec.description)


if TYPE_CHECKING:  # a type checker cannot follow fields that are created at run time
    _ParameterFields = ConfigModel
else:
    _ParameterFields = create_model(
        "_ParameterFields",
        __base__=ConfigModel,
        **{name: _declare_field(spec) for name, spec in BUILT_IN_PARAMETERS.items()},
    )


class Parameters(_ParameterFields):
    """A learner's numeric parameters. Each is a number, a `Parameter` or a function of age."""

    # The extra keys are the parameters of users' own rules and choice models.
    model_config = ConfigDict(extra="allow", json_schema_extra={"additionalProperties": False})
    __pydantic_extra__: dict[str, Quantity] = Field(init=False)

    @property
    def specified_parameters(self) -> dict[str, Quantity]:
        """The numeric parameters that were given."""
        values = vars(self)
        built_in = {name: values[name] for name in BUILT_IN_PARAMETERS if values[name] is not None}
        return built_in | self.__pydantic_extra__

    @classmethod
    def _list_extra_keys(cls) -> Collection[str]:
        return list_extension_parameter_names()

    @model_validator(mode="after")
    def _validate_single_rule(self) -> Self:
        names = [name for name in RULE_BY_PARAMETER if vars(self)[name] is not None]
        if len({RULE_BY_PARAMETER[name] for name in names}) > 1:
            raise ScenarioValidationError(
                f"`{names[0]}` and `{names[-1]}` are two updating rules, and a learner has one. "
                "Keep `lam`, `budget`, or `alpha` and `beta`.",
                names[-1],
            )
        return self


def list_known_specs() -> dict[str, ParameterSpec]:
    """The built-in parameters and those of every class that users have defined, by name."""
    return {spec.name: spec for spec in _list_extension_specs()} | BUILT_IN_PARAMETERS


def list_extension_parameter_names() -> list[str]:
    """The parameters of the alternative rules, and of users' own rules and choice models."""
    return [spec.name for spec in _list_extension_specs()]


def _list_extension_specs() -> list[ParameterSpec]:
    return [spec for rule in ALTERNATIVE_RULES for spec in rule.parameters] + [
        spec
        for base in _COMPONENT_KEYS.values()
        for implementation in iterate_subclasses(base)
        if not is_built_in(implementation) and isinstance(implementation.parameters, tuple | list)
        for spec in implementation.parameters
        if isinstance(spec, ParameterSpec)
    ]


def _parse_rule(config: Any) -> UpdateRule | None:
    return None if config is None else UpdateRule.parse_config(config)


def _parse_response(config: Any) -> str | ChoiceModel:
    """A choice model, or the kind of a built-in one."""
    model = ChoiceModel.parse_config(config)
    return model.get_kind() if is_built_in(type(model)) and not model.values else model


def _validate_measure_name(value: Any) -> Any:
    if isinstance(value, str):
        require_known_name("confidence measure", value.lower(), MEASURES)
    return value


class Learner(Parameters):
    """How a learner updates, responds and rates its confidence."""

    # Alone, this lists a condition's changes, where a default would replace a cohort's setting.
    writes_defaults = False

    rule: Annotated[
        UpdateRule | None,
        PlainValidator(_parse_rule, json_schema_input_type=dict[str, Any] | None),
        _DumpedAsConfig,
    ] = None
    """A rule by its kind, as in `{kind: delta, learning_rate: 0.3}`, in place of `lam`."""
    inference: Inference = "enumerate"
    """How concepts are inferred."""
    ignores: Names = ()
    """Features left out of this learner's grammar."""
    response: Annotated[
        str | ChoiceModel,
        PlainValidator(
            _parse_response, json_schema_input_type=Literal["sample", "best"] | dict[str, Any]
        ),
        _DumpedAsConfig,
    ] = "sample"
    """Draw from the predictive, take its mode, or use a choice model of your own."""
    confidence: Annotated[
        Annotated[Measure, CaseInsensitive, Tag("<measure>")]
        # An alias would become a shared definition, which a JSON schema cannot omit.
        | Annotated[Callable[[Floats, Array], Floats], Tag("<function>")],
        Discriminator(lambda value: "<function>" if callable(value) else "<measure>"),
        BeforeValidator(_validate_measure_name),
    ] = "response_probability"
    """The measure behind the rating. In Python, also `f(predictive, response)` giving 0 to 1."""
    rater: Rater | None = None
    """Concept task: take the rating from a second-order rater, in place of `confidence`."""

    @property
    def update_rule(self) -> UpdateRule:
        """`rule`, or the built-in rule that a parameter selects, or else the default."""
        if self.rule is not None:
            return self.rule
        values = vars(self)
        for name, rule in RULE_BY_PARAMETER.items():
            if values[name] is not None:
                return _get_built_in_rule(rule)
        return _get_built_in_rule(COHORT_KEY_RULES[0])

    @property
    def choice_model(self) -> ChoiceModel:
        response = self.response
        return _get_built_in_choice_model(response) if isinstance(response, str) else response

    @property
    def parameter_specs(self) -> Mapping[str, ParameterSpec]:
        """Every parameter that this learner has, by name."""
        specs = _collect_specs(type(self.update_rule), type(self.choice_model))
        nested = self._list_nested_parameters()
        return {**specs, **{spec.name: spec for spec in nested}} if nested else specs

    @property
    def specified_parameters(self) -> dict[str, Quantity]:
        """The numeric parameters that were given, those of the rule and choice model included."""
        rule_values = {} if self.rule is None else self.rule.values
        response_values = {} if isinstance(self.response, str) else self.response.values
        nested = {spec.name: value for spec, value in self._list_nested_parameters().items()}
        return rule_values | response_values | super().specified_parameters | nested

    @property
    def nested_settings(self) -> dict[ParameterSpec, Quantity]:
        """The values of those `NESTED_PARAMETERS` that this learner has, constants included."""
        if self.rater is None and isinstance(self.inference, str):
            return {}
        return {
            spec: getattr(section, key)
            for spec, (section_key, key) in NESTED_PARAMETERS.items()
            if isinstance(section := getattr(self, section_key), ConfigModel)
        }

    @property
    def measure(self) -> str | MeasureFunction:
        """What the rating comes from."""
        return RATER_COLUMN.name if self.rater else self.confidence

    @property
    def measure_column(self) -> str:
        """The column that the rating is computed from."""
        return self.measure if isinstance(self.measure, str) else PREDICTIVE_COLUMN.name

    def get_parameter_key(self, name: str) -> str:
        """Where a parameter is written, such as ``lam`` or ``rule.learning_rate``."""
        for key, component in [("rule", self.rule), ("response", self.response)]:
            if (
                component
                and not isinstance(component, str)
                and name in component.list_parameter_names()
            ):
                return f"{key}.{name}"
        nested_keys = {s.name: ".".join(NESTED_PARAMETERS[s]) for s in self.nested_settings}
        return nested_keys.get(name, name)

    def _list_nested_parameters(self) -> dict[ParameterSpec, Quantity]:
        """`nested_settings`, less the constants that a belief state or rater is created with."""
        return {
            spec: value
            for spec, value in self.nested_settings.items()
            if type(value) is not (int if spec is PARTICLES else float)
        }

    @classmethod
    def _prepare_input(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Move a parameter that stands beside its rule or choice model into it."""
        for key, base in _COMPONENT_KEYS.items():
            if data.get(key) is None:
                continue
            with locate_errors(key):
                component = base.parse_config(data[key])
            names = [name for name in component.list_parameter_names() if name in data]
            if clashes := [name for name in names if name in _list_reserved_names()]:
                raise _create_name_error(component, clashes[0], key)
            data[key] = component.replace_values({name: data.pop(name) for name in names})
        return data

    @model_validator(mode="after")
    def _validate_components(self) -> Self:
        if self.rater and self.confidence != "response_probability":
            raise ScenarioValidationError(
                "A `rater` gives the rating. Leave `confidence` out.", "confidence"
            )
        if self.rule is None and isinstance(self.response, str):
            return self
        taken_names = _list_reserved_names()
        for key, base in _COMPONENT_KEYS.items():
            if isinstance(component := getattr(self, key), Component):
                with locate_errors(key):
                    validate_kind(base, type(component))
                for name in taken_names.intersection(component.list_parameter_names()):
                    raise _create_name_error(component, name, key)
                taken_names |= set(component.list_parameter_names())
            taken_names |= RULE_BY_PARAMETER.keys()  # only a rule may take another rule's names
        for name in RULE_BY_PARAMETER if self.rule else ():
            if vars(self)[name] is not None:
                raise ScenarioValidationError(
                    f"`{name}` and `rule` are two updating rules, and a learner has one.", name
                )
        return self


def _list_reserved_names() -> frozenset[str]:
    return frozenset(Learner.model_fields.keys() - RULE_BY_PARAMETER.keys()) | {"kind"}


def _create_name_error(component: Component, name: str, key: str) -> ScenarioValidationError:
    return ScenarioValidationError(
        f"{type(component).__name__} declares `{name}`, which is already a learner's setting. "
        "Rename the parameter.",
        key,
    )


@lru_cache
def _get_built_in_rule(rule: type[UpdateRule]) -> UpdateRule:
    return rule()


@lru_cache
def _get_built_in_choice_model(kind: str) -> ChoiceModel:
    return ChoiceModel.parse_config(kind)


@lru_cache
def _collect_specs(
    rule: type[UpdateRule], choice_model: type[ChoiceModel]
) -> Mapping[str, ParameterSpec]:
    specs = (*rule.parameters, *COMMON_PARAMETERS, *choice_model.parameters)
    return {spec.name: spec for spec in specs}
