"""Every error that the API gives is `{"detail": "..."}`, for a person to read."""

from collections.abc import Iterator
from typing import Any

from django.core.exceptions import RequestDataTooBig
from rest_framework.exceptions import NotAuthenticated, ValidationError
from rest_framework.response import Response
from rest_framework.settings import api_settings
from rest_framework.views import exception_handler

from accounts.base.errors import Conflict, Forbidden, NotFound, Refused

_STATUSES = ((Forbidden, 403), (NotFound, 404), (Conflict, 409), (Refused, 400))


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return Response({"detail": str(error)}, status)
    if isinstance(error, RequestDataTooBig):
        return Response({"detail": "The request is too large. Send less at a time."}, 413)
    response = exception_handler(error, context)
    if response is not None and isinstance(error, ValidationError):
        response.data = {"detail": next(_complaints(error.detail, ()), "The request is not valid.")}
    if response is not None and isinstance(error, NotAuthenticated):
        response.data = {"detail": "Sign in, or send a token in the header `Authorization: Bearer TOKEN`."}
    return response


def _complaints(detail: object, fields: tuple[str, ...]) -> Iterator[str]:
    """DRF's nested errors, each led by the field that it is about."""
    if isinstance(detail, dict):
        for key, inner in detail.items():
            named = () if key == api_settings.NON_FIELD_ERRORS_KEY else (str(key)[:100],)
            yield from _complaints(inner, (*fields, *named))
    elif isinstance(detail, list):
        for inner in detail:
            yield from _complaints(inner, fields)
    else:
        yield f"{'.'.join(fields)}: {detail}" if fields else str(detail)
