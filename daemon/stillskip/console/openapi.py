"""The OpenAPI description. A camera's schema comes from the configuration's, so the two cannot differ."""

from functools import cache
from typing import Any

from stillskip.config import Camera
from stillskip.fleet.changes import API_KEYS


def _json(name: str, listed: bool = False) -> dict[str, Any]:
    schema = {"$ref": f"#/components/schemas/{name}"}
    return {"application/json": {"schema": {"type": "array", "items": schema} if listed else schema}}


def _operation(summary: str, replies: dict[int, Any], body: Any = None, token: bool = False) -> dict[str, Any]:
    responses = {
        str(status): {"description": "Done"} | ({"content": content} if content else {})
        for status, content in replies.items()
    }
    responses["default"] = {"description": "Refused; nothing was changed", "content": _json("Error")}
    operation: dict[str, Any] = {
        "summary": summary,
        "responses": responses,
        "security": [{"token": []}] + [{}] * (not token),
    }
    return operation | ({"requestBody": {"required": True, "content": body}} if body else {})


def _path(*names: str, **operations: Any) -> dict[str, Any]:
    return {
        "parameters": [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names],
        **operations,
    }


@cache
def description() -> dict[str, Any]:
    fields = Camera.model_json_schema()["properties"]
    settings = {key: fields[key] for key in ("name", *API_KEYS)}
    camera, given = _json("Camera"), _json("CameraSettings")
    sdp, text = ({kind: {"schema": {"type": "string"}}} for kind in ("application/sdp", "text/plain"))
    return {
        "openapi": "3.1.0",
        "info": {"title": "stillskip", "version": "1"},
        "paths": {
            "/api/cameras": _path(
                get=_operation("List the cameras", {200: _json("Camera", listed=True)}),
                post=_operation("Add a camera; name and source are required", {201: camera}, given, token=True),
            ),
            "/api/cameras/{name}": _path(
                "name",
                get=_operation("One camera's settings and status", {200: camera}),
                put=_operation(
                    "Add a camera, or replace all earlier API changes to it",
                    {200: camera, 201: camera},
                    given,
                    token=True,
                ),
                patch=_operation("Change some settings; null takes a change back", {200: camera}, given, token=True),
                delete=_operation("Remove a camera", {204: None}, token=True),
            ),
            "/api/cameras/{name}/picture.jpg": _path(
                "name", get=_operation("The latest picture", {200: {"image/jpeg": {}}})
            ),
            "/api/status": _path(
                get=_operation("The daemon, every camera and its recent alerts", {200: {"application/json": {}}})
            ),
            "/whip/{name}": _path("name", post=_operation("Publish over WHIP", {201: sdp}, sdp, token=True)),
            "/whip/{name}/{session}": _path(
                "name", "session", delete=_operation("End a WHIP session", {200: None}, token=True)
            ),
            "/healthz": _path(get=_operation("Whether the engine makes progress", {200: text, 503: text})),
            "/readyz": _path(
                get=_operation("Whether the model is loaded and Redis takes writes", {200: text, 503: text})
            ),
            "/metrics": _path(get=_operation("Prometheus metrics", {200: text})),
        },
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {
                "CameraSettings": {"type": "object", "properties": settings, "additionalProperties": False},
                "Camera": {
                    "type": "object",
                    "properties": settings | {"source": {"type": "string"}, "status": {"type": "object"}},
                },
                "Error": {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]},
            },
        },
    }
