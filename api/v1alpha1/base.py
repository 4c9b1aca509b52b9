"""What every model shares: camelCase names, and the schema extensions of a CRD."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from api.duration import PATTERN, parse_duration


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        use_attribute_docstrings=True,
        extra="forbid",
        frozen=True,
    )

    def dump(self) -> dict[str, Any]:
        """The model as it appears in a manifest."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def rules(*pairs: tuple[str, str]) -> dict[str, Any]:
    """CRD validation rules, from pairs of a CEL rule and the message for its breach."""
    return {"x-kubernetes-validations": [{"rule": r, "message": m} for r, m in pairs]}


def keyed_by(key: str) -> dict[str, Any]:
    """Makes the API server refuse two list items with the same `key`."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


def _check_duration(text: str) -> str:
    parse_duration(text)
    return text


Duration = Annotated[
    str,
    Field(max_length=32, json_schema_extra={"pattern": PATTERN}),
    AfterValidator(_check_duration),
]
Name = Annotated[str, Field(min_length=1, max_length=253)]
NamespaceName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]
InstanceName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-_.a-z0-9]*[a-z0-9])?$")]
RelativePath = Annotated[str, Field(min_length=1, max_length=1024)]
Timestamp = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
