"""The API's description, and the two pages. Neither needs anything from outside."""

import base64
import functools
import hashlib
import inspect
import re
from typing import Any, get_type_hints

import msgspec

from driftrec.answers import Problem
from driftrec.evaluation.page import templates
from driftrec.serving.gate import Content, Route
from driftrec.serving.requests import LARGEST_BATCH, LARGEST_BODY
from driftrec.version import __version__

_KEYS = {"anyone": "No key.", "app": "The application key or the admin key.", "admin": "The admin key."}


def openapi(routes: list[Route]) -> dict[str, Any]:
    returns = [get_type_hints(route.handler)["return"] for route in routes]
    kinds = [
        Problem,
        *(Any if kind is Content else kind for kind in returns),
        *(route.takes or Any for route in routes),
    ]
    (problem, *schemas), components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    paths: dict[str, dict[str, Any]] = {}
    for route, gives, takes in zip(routes, schemas, schemas[len(routes) :], strict=False):
        summary, _, more = inspect.cleandoc(route.handler.__doc__ or "").partition("\n\n")
        refused: dict[str, Any] = {"application/json": {"schema": problem}, "text/plain": {}}  # from uvicorn
        refused |= {"text/html": {}} if route.media == "text/html" else {}
        operation: dict[str, Any] = {
            "operationId": route.handler.__name__
            + "_by_post" * (route.method == "POST" and "get" in paths.get(route.path, ())),
            "summary": summary,
            "description": f"{more} {_KEYS[route.role]}".strip(),
            "security": [] if route.role == "anyone" else [{"key": []}],
            "responses": {
                "200": {"description": "Done.", "content": {route.media: {"schema": gives}}},
                "default": {"description": "Refused, with the cause.", "content": refused},
            },
        }
        if route.takes and route.has_body:
            schema = takes | ({"maxItems": LARGEST_BATCH} if takes.get("type") == "array" else {})
            operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
        elif route.takes:
            struct = components[route.takes.__name__]
            operation["parameters"] = [
                {"name": name, "in": "query", "required": name in struct["required"], "schema": schema}
                for name, schema in struct["properties"].items()
                if name != "context"
            ]
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    about = (
        f"Send a key as `Authorization: Bearer KEY`. A body may have {LARGEST_BODY >> 20} MB, and a batch "
        f"{LARGEST_BATCH:,} elements. A batch is accepted whole or not at all. After 429 or 503, try again. "
        "In a query, repeat a parameter for a list, and write the context as `context.NAME=VALUE`."
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "driftrec", "version": __version__, "description": about},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _page(name: str, **values: Any) -> Content:
    """Only the page's own script may run, and it may talk only to this server."""
    text = templates(__package__).get_template(name).render(**values)
    script = re.search(r'<script type="module">(.*?)</script>', text, re.DOTALL)
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
    policy += "frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
    if script:
        policy += f"; script-src 'sha256-{base64.b64encode(hashlib.sha256(script[1].encode()).digest()).decode()}'"
    return Content("text/html; charset=utf-8", text.encode(), 200, ((b"content-security-policy", policy.encode()),))


@functools.cache
def dashboard() -> Content:
    return _page("dashboard.html")


def docs(document: dict[str, Any]) -> Content:
    return _page("docs.html", api=document)
