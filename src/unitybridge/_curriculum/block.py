"""Reads an `environment_parameters` block into lessons, or names all that is wrong with it."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal

import pydantic
from pydantic import FiniteFloat, PlainValidator, TypeAdapter, ValidationError

from unitybridge._protocol import parameters
from unitybridge._values.errors import UsageError, brief
from unitybridge._values.specs import without_team


class _Section(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """YAML reads `1e-3` as text, so text that is a number counts as one."""


class _SamplerParameters(_Section):
    """Those of all samplers. `parameters.encode` knows which go together, and their defaults."""

    value: float | None = None
    min_value: float | None = None
    max_value: float | None = None
    mean: float | None = None
    st_dev: float | None = None
    intervals: list[list[float]] | None = None
    seed: int | None = None


class _Sampler(_Section):
    sampler_type: str
    sampler_parameters: _SamplerParameters


_NUMBER: Final = TypeAdapter(float)


def _value(given: Any) -> Any:
    """A number or a sampler, as `set_parameters` takes it."""
    if isinstance(given, Mapping):
        return _Sampler.model_validate(given).model_dump(exclude_unset=True)
    return _NUMBER.validate_python(given)


class Criteria(_Section):
    behavior: Annotated[str, pydantic.AfterValidator(without_team)]
    measure: Literal["reward", "progress"] = "reward"
    threshold: FiniteFloat = 0.0
    min_lesson_length: int = pydantic.Field(0, ge=0, lt=2**31)
    signal_smoothing: bool = True
    require_reset: bool = False

    @pydantic.model_validator(mode="after")
    def _progress_is_a_fraction(self) -> Criteria:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise ValueError("Progress is a share of max_steps, so give a threshold from 0 to 1")
        return self


class Lesson(_Section):
    name: str = ""
    value: Annotated[Any, PlainValidator(_value)]
    completion_criteria: Criteria | None = None


class _Course(_Section):
    curriculum: list[Lesson] = pydantic.Field(min_length=1)

    @pydantic.field_validator("curriculum")
    @classmethod
    def _each_leads_to_the_next(cls, lessons: list[Lesson]) -> list[Lesson]:
        for number, lesson in enumerate(lessons[:-1]):
            if lesson.completion_criteria is None:
                raise ValueError(f"Lesson {number} would never end. Give it completion_criteria")
        return lessons


def _lessons(given: Any) -> list[Lesson]:
    if isinstance(given, Mapping) and not given.keys() & _Sampler.model_fields.keys():
        return _Course.model_validate(given).curriculum
    return [Lesson(value=_value(given))]


_BLOCK: Final = TypeAdapter(dict[str, Annotated[list[Lesson], PlainValidator(_lessons)]])
_KEYS: Final = [key for section in _Section.__subclasses__() for key in section.model_fields]


def read(block: Any) -> dict[str, list[Lesson]]:
    """Each parameter's lessons. A plain number or sampler is a single lesson."""
    try:
        courses = _BLOCK.validate_python({} if block is None else block)
    except ValidationError as error:
        raise UsageError("\n".join(map(_describe, error.errors()))) from None
    problems = []
    for name, lessons in courses.items():
        for lesson in lessons:
            try:
                parameters.encode(name, lesson.value, seed=0)
            except UsageError as error:
                problems.append(f"environment_parameters: {error}")
    if problems:
        raise UsageError("\n".join(problems))
    return courses


def _describe(error: Mapping[str, Any]) -> str:
    place = ".".join(map(str, ("environment_parameters", *error["loc"])))
    if error["type"] == "extra_forbidden":
        key = str(error["loc"][-1])
        if key in _KEYS:
            return f"{place} belongs at another level. Check its indentation."
        near = difflib.get_close_matches(key, _KEYS, 1)
        return f"{place} is unknown. " + (f"Did you mean {near[0]}?" if near else "Remove it.")
    if error["type"] == "missing":
        return f"{place} is missing. Add it."
    if error["type"] == "value_error":
        return f"{place}: {error['ctx']['error']}."
    is_section = error["type"] in ("model_type", "dict_type")
    cure = "Give it keys and values" if is_section else error["msg"]
    return f"{place} is {brief(error['input'])}. {cure}."
