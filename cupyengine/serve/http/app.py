"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from cupyengine.engine.build import Loaded
from cupyengine.errors import OptionError, shorten
from cupyengine.serve.http.answer import Answer, json_response
from cupyengine.serve.http.api_error import ApiError, ClientGone
from cupyengine.serve.http.async_engine import AsyncEngine
from cupyengine.serve.http.bodies import CompletionRequest, read_chat, read_completion
from cupyengine.serve.http.guards import check_key, read_object
from cupyengine.serve.http.metrics import Metrics
from cupyengine.serve.http.replies import ChatReply, CompletionReply, Reply
from cupyengine.serve.http.token_names import TokenNames

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 429: {"Retry-After": "1"}}


class Api:
    """Owns the FastAPI application, and through its lifespan the engine's thread."""

    def __init__(self, loaded: Loaded, defaults: dict[str, Any], api_key: str | None) -> None:
        """`defaults` are sampling keys, for what a request leaves out."""
        self._source = loaded.engine.options["model"]
        self.model = Path(self._source).resolve().name if Path(self._source).is_dir() else self._source
        self._loaded, self._defaults, self._api_key = loaded, defaults, api_key
        self._names = TokenNames(loaded.engine.input_processor.tokenizer)
        self._metrics = Metrics(loaded.engine)
        self._created = int(time.time())
        self.async_engine = AsyncEngine(loaded.engine, self._metrics)

        app = self.app = FastAPI(lifespan=self._lifespan, openapi_url=None)
        app.post("/v1/completions")(self._complete)
        app.post("/v1/chat/completions")(self._chat)
        app.get("/v1/models")(self._models)
        app.get("/v1/models/{model:path}")(self._model)
        app.get("/health")(self._health)
        app.get("/metrics")(self._scrape)
        for kind in (ApiError, ClientGone, HTTPException, Exception):
            app.add_exception_handler(kind, self._on_error)

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        with self.async_engine.running():
            yield

    async def _complete(self, request: Request) -> Response:
        return await self._answer(
            request, lambda body: read_completion(body, self._defaults), CompletionReply
        )

    async def _chat(self, request: Request) -> Response:
        template = self._loaded.chat_template
        return await self._answer(request, lambda body: read_chat(body, self._defaults, template), ChatReply)

    async def _models(self, request: Request) -> Response:
        self._authorise(request)
        return json_response({"object": "list", "data": [self._card()]})

    async def _model(self, request: Request, model: str) -> Response:
        self._authorise(request)
        self._require_served(model)
        return json_response(self._card())

    async def _health(self) -> Response:
        self.async_engine.check_health()
        return json_response({"status": "ok"})

    async def _scrape(self) -> Response:
        return Response(self._metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    async def _answer(
        self, request: Request, read: Callable[[dict[str, Any]], CompletionRequest], reply: type[Reply]
    ) -> Response:
        request.state.counted = True
        self._authorise(request)
        try:
            body = await read_object(request)
            self._require_served(body.pop("model", None))
            completion = await asyncio.to_thread(read, body)  # a long chat takes seconds to render
        except OptionError as error:
            raise ApiError(400, str(error), param=str(error.path[0])) from None
        except RecursionError:
            raise ApiError(400, "the body is nested too deeply") from None
        return Answer(self.async_engine, self._metrics, reply(completion, self.model, self._names))

    def _card(self) -> dict[str, Any]:
        card = {"id": self.model, "object": "model", "created": self._created, "owned_by": "cupyengine"}
        return card | {"max_model_len": self._loaded.engine.options["max_model_len"]}

    def _require_served(self, model: Any) -> None:
        if model not in (None, self.model, self._source):
            message = f"the model {shorten(model)} is not served here; {self.model!r} is"
            raise ApiError(404, message, param="model", code="model_not_found")

    def _authorise(self, request: Request) -> None:
        if self._api_key is not None:
            check_key(request, self._api_key)

    async def _on_error(self, request: Request, error: Exception) -> Response:
        headers = None
        if isinstance(error, ApiError):
            told, headers = error, _HEADERS.get(error.status)
        elif isinstance(error, ClientGone):
            told = ApiError(400, "the client has disconnected")
        elif isinstance(error, HTTPException):
            told = ApiError(error.status_code, f"{error.detail}: {request.method} {request.url.path}")
            headers = dict(error.headers or {})
        else:  # uvicorn logs its traceback
            told = ApiError(500, "the server failed; its log has the cause")
        if hasattr(request.state, "counted"):
            gone, refused = isinstance(error, ClientGone), told.status < 500
            self._metrics.count("disconnected" if gone else "refused" if refused else "failed")
        return json_response(told.body(), told.status, headers)
