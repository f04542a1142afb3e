"""What a request must pass before it is parsed: the API key, and the limits on its body."""

import asyncio
import hmac
import json
from typing import Any

from fastapi import Request
from starlette.requests import ClientDisconnect

from cupyengine.errors import shorten
from cupyengine.serve.http.api_error import ApiError, ClientGone

MAX_BODY_BYTES = 4 * 2**20
BODY_TIMEOUT_S = 60  # without it, a stalled upload would hold up a shutdown for ever


def check_key(request: Request, api_key: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), api_key.encode()):
        message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
        raise ApiError(401, message, code="invalid_api_key")


async def read_object(request: Request) -> dict[str, Any]:
    body = await _read_body(request)
    try:
        content = json.loads(body)
    except ValueError as error:
        raise ApiError(400, f"the body is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ApiError(400, f"the body must be a JSON object, not {shorten(content)}")
    return content


async def _read_body(request: Request) -> bytearray:
    """A declared length above the limit is refused before any of the body is read."""
    too_large = f"the body is larger than the limit of {MAX_BODY_BYTES:,} bytes"
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise ApiError(413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for part in request.stream():
                body += part
                if len(body) > MAX_BODY_BYTES:
                    raise ApiError(413, too_large)
    except TimeoutError:
        raise ApiError(408, f"the body did not arrive within {BODY_TIMEOUT_S} s") from None
    except ClientDisconnect:
        raise ClientGone from None
    return body
