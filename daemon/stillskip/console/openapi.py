"""Routes that say what they take and give. The OpenAPI description is made from them, so the two cannot differ."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field, TypeAdapter

Content = Any
"""A type for JSON, a media type for anything else, or None."""


class Error(BaseModel):
    """The body of every refusal."""

    error: str
    setting: str | None = Field(None, description="the one that is wrong, if it is one")
    problem: str | None = Field(None, description="what is wrong with it, in words that do not name it")


@dataclass(frozen=True)
class Operation:
    """One method and path, with what it takes and gives."""

    method: str
    path: str
    summary: str
    replies: Mapping[int, Content]
    body: Content = None
    query: type[BaseModel] | None = None


class Routes(web.RouteTableDef):
    """A table of routes that also keeps their descriptions."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []

    def described(
        self,
        method: str,
        path: str,
        summary: str,
        replies: Mapping[int, Content],
        body: Content = None,
        query: type[BaseModel] | None = None,
    ) -> Callable[[Handler], Handler]:
        self.operations.append(Operation(method, path, summary, replies, body, query))
        return getattr(self, method)(path)


def _query_parameters(query: type[BaseModel]) -> list[dict[str, Any]]:
    schema = query.model_json_schema()
    return [
        {"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": own}
        for name, own in schema["properties"].items()
    ]


def description(tables: Iterable[Routes]) -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def content(kind: Content) -> dict[str, Any]:
        if kind is None:
            return {}
        if isinstance(kind, str):
            return {"content": {kind: {}}}
        # Inside a list, a model is referred to by its name.
        listed = TypeAdapter(list[kind]).json_schema(ref_template="#/components/schemas/{model}")
        schemas.update(listed.get("$defs", {}))
        return {"content": {"application/json": {"schema": listed["items"]}}}

    paths: dict[str, Any] = {}
    for operation in (operation for table in tables for operation in table.operations):
        responses = {str(status): {"description": "Done"} | content(kind) for status, kind in operation.replies.items()}
        responses["default"] = {"description": "Refused; nothing was changed"} | content(Error)
        security: list[Any] = (
            [] if operation.path.startswith(("/healthz", "/readyz", "/api/shared/")) else [{"token": []}]
        )
        described: dict[str, Any] = {"summary": operation.summary, "responses": responses, "security": security}
        if operation.query:
            described["parameters"] = _query_parameters(operation.query)
        if operation.body:
            described["requestBody"] = {"required": True} | content(operation.body)
        names = re.findall(r"{(\w+)}", operation.path)
        parameters = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]
        paths.setdefault(operation.path, {"parameters": parameters})[operation.method] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "stillskip", "version": "1"},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": schemas},
    }
