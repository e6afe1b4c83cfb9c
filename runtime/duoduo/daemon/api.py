"""The socket API. What a request may do depends on the socket that it arrived on."""

import asyncio
import base64
import json
import logging
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, cast

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from duoduo.core import Core
from duoduo.daemon.feed import Feed
from duoduo.gateways.supervisor import Supervisor
from duoduo.home import kind_of
from duoduo.operations import dispatch, registry
from duoduo.operations.registry import Caller, Context
from duoduo.refusal import Failure, Refusal
from duoduo.sessions import assistants
from duoduo.sessions.commands import recognised
from duoduo.store import events
from duoduo.store.door import Message
from duoduo.store.events import Origin, seq_of
from duoduo.tools import folders

log = logging.getLogger(__name__)
MAX_BODY_BYTES = 75_000_000  # 50 MB of attachments in base64, and a megabyte of text with its escapes.
_STATUS = {"owner_only": 403, "out_of_scope": 403, "message_too_large": 413, "attachment_too_large": 413}
_FIELDS: dict[str, Any] = {
    "session": str,
    "text": str,
    "id": str | int,
    "ids": list,
    "sender": str,
    "quoted": str,
    "origin": str,
}
_FIELDS |= {"attachments": list, "workspace": str, "shared": bool, "passive": bool, "local_only": bool, "meta": dict}


def application(core: Core, supervisor: Supervisor | None = None) -> Starlette:
    api = Api(core, supervisor)
    routes = [
        Route("/v1/messages", api.post_message, methods=["POST"]),
        Route("/v1/events", api.follow),
        Route("/v1/acks", api.acknowledge, methods=["POST"]),
        Route("/v1/attachments", api.attachment),
        Route("/v1/recall", api.recall),
        Route("/v1/status", api.status),
        Route("/v1/operations/{name}", api.operate, methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys((Failure, HTTPException, Exception), refuse))


class Api:
    def __init__(self, core: Core, supervisor: Supervisor | None = None) -> None:
        self._core = core
        self._supervisor = supervisor
        self._store = core.store

    async def post_message(self, request: Request) -> Response:
        body = {name: value for name, value in (await read_json(request)).items() if value is not None}
        for name in ("session", *(body.keys() & _FIELDS.keys())):
            if not isinstance(body.get(name), _FIELDS[name]):
                raise Refusal("bad_request", f"The field {name} is missing or of the wrong type.")
        caller = _within(request, body["session"])
        if (origin := body.get("origin", "owner")) not in caller.origins:
            raise Refusal("out_of_scope", f"This socket cannot speak as {origin!r}.")
        try:
            files = [(str(each["name"]), base64.b64decode(each["data"])) for each in body.get("attachments", ())]
        except (KeyError, TypeError, ValueError):
            raise Refusal("bad_request", "Each attachment needs a `name`, and its `data` in base64.") from None
        if "workspace" in body and origin == "owner":
            self._set_workspace(body["session"], body["workspace"])
        message = Message(
            session=body["session"],
            text=body.get("text", ""),
            origin=cast(Origin, origin),
            source=caller.name or kind_of(body["session"]),
            ids=[str(name) for name in [body.get("id", ""), *body.get("ids", ())][:8] if name != ""],
            sender=body.get("sender", "")[:200],
            quoted=body.get("quoted", ""),
            files=files,
            shared=body.get("shared", False),
            passive=body.get("passive", False),
            extra={name: body[name] for name in ("local_only", "meta") if name in body},
        )
        if caller.role == "channel":
            self._check_decision(message)
        return JSONResponse({"event_id": self._core.submit(message).id}, 202)

    async def follow(self, request: Request) -> Response:
        query, caller = request.query_params, request.state.caller
        session = query.get("session", "")
        _within(request, session or f"{caller.name}:")
        after = self._store.spine.require(query["after"]).seq if query.get("after") else None
        return Feed(self._core, session, caller.name, after, unread=query.get("unread") in ("1", "true"))

    async def acknowledge(self, request: Request) -> Response:
        body = await read_json(request)
        if not isinstance(session := body.get("session"), str) or not isinstance(body.get("events"), list):
            raise Refusal("bad_request", "Give the `session` and a list of the `events` that were delivered.")
        _within(request, session)
        seqs = [seq for name in body["events"] if self._store.boxes.holds(session, "outbox", seq := seq_of(str(name)))]
        if seqs:
            self._store.door.record(session, events.DELIVERED, {"events": seqs})
            self._core.notifier.mark_read(session)
        return JSONResponse({"acknowledged": len(seqs)})

    async def attachment(self, request: Request) -> Response:
        session, name = request.query_params.get("session", ""), request.query_params.get("file", "")
        _within(request, session)
        folder = self._store.door.files(session)
        if "\0" in name or not (path := (folder / name).resolve()).is_relative_to(folder) or not path.is_file():
            raise HTTPException(404)
        return FileResponse(path, filename=path.name, media_type="application/octet-stream")

    async def recall(self, request: Request) -> Response:
        limit = request.query_params.get("k", "10")
        arguments = {"query": request.query_params.get("q"), "k": int(limit) if limit.isdecimal() else limit}
        return await self._result(request, "recall", arguments)

    async def status(self, request: Request) -> Response:
        return await self._result(request, "daemon status", {})

    async def operate(self, request: Request) -> Response:
        operation, arguments = registry.find(request.path_params["name"]), await read_json(request)
        return StreamingResponse(self._lines(request, operation, arguments), media_type="application/x-ndjson")

    async def _result(self, request: Request, name: str, arguments: dict[str, Any]) -> Response:
        context = self._context(request, lambda kind, value: None)
        return JSONResponse(self._store.door.mask()(await dispatch.perform(context, registry.find(name), arguments)))

    async def _lines(
        self, request: Request, operation: registry.Operation, arguments: dict[str, Any]
    ) -> AsyncIterator[str]:
        loop, reports = asyncio.get_running_loop(), asyncio.Queue[tuple[str, Any] | None]()

        def report(kind: str, value: Any) -> None:
            loop.call_soon_threadsafe(reports.put_nowait, (kind, value))

        def line(kind: str, value: Any) -> str:
            return json.dumps({kind: mask(value)}) + "\n"

        mask, context = self._store.door.mask(), self._context(request, report)
        task = asyncio.create_task(dispatch.perform(context, operation, arguments))
        task.add_done_callback(lambda _: reports.put_nowait(None))
        try:
            while reported := await reports.get():
                yield line(*reported)
            if isinstance(result := task.result(), Iterator):
                while items := await asyncio.to_thread(lambda: list(islice(result, 1000))):
                    yield "".join(line("item", item) for item in items)
            yield line("result", None if isinstance(result, Iterator) else result)
        except Exception as error:
            yield line("error", as_failure(error).to_json())
        finally:
            task.cancel()

    def _context(self, request: Request, report: registry.Report) -> Context:
        return Context(self._store.home, request.state.caller, report, self._core, self._supervisor)

    def _check_decision(self, message: Message) -> None:
        """A channel decides only its own sessions' approvals, and a conversation that others read only its own."""
        if message.origin != "owner" or recognised(message).extra.get("command") not in ("allow", "deny"):
            return
        session = self._store.roster.get(message.session)
        shared = message.shared or bool(session and session.shared)
        for request in self._core.approvals.pending():
            # A routine's question is put to the conversation that reads its results.
            asked_in = (self._store.door.noticed(f"job {request.id}") or request).session_key
            near = asked_in == message.session if shared else kind_of(asked_in) == message.source
            if not near and request.id in message.text.lower().split():
                raise Refusal("out_of_scope", "That approval belongs to another conversation. Answer it there.")

    def _set_workspace(self, session: str, given: str) -> None:
        try:
            workspace = str(folders.check(Path(given), self._store.home))
        except Refusal as refusal:
            workspace = ""
            text = f"This conversation works in {self._store.home.workspace} instead. {refusal.message}"
            self._store.door.notice(session, text, once=f"{session} {text} {self._store.clock.today()}")
        self._store.roster.update(session, workspace=workspace)


def _within(request: Request, session: str) -> Caller:
    """A channel reaches only the sessions of its own kind, and a session's shell none."""
    caller: Caller = request.state.caller
    if caller.role == "session" or (caller.role == "channel" and not session.startswith(f"{caller.name}:")):
        raise Refusal("out_of_scope", "This socket cannot reach that session.")
    if (caller.role, caller.name) == ("channel", assistants.KIND):
        raise Refusal("out_of_scope", "This socket has the external view only.")
    return caller


async def read_json(request: Request) -> dict[str, Any]:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BODY_BYTES:
            raise Refusal("message_too_large", "A request may hold 1 MB of text and 50 MB of attachments.")
    try:
        if isinstance(body := json.loads(content or b"{}"), dict):
            return body
    except (ValueError, RecursionError):
        pass
    raise Refusal("bad_request", "The body must be one JSON object.")


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, HTTPException):
        return Refusal("bad_request", f"{error.detail}.")
    log.error("A request failed", exc_info=error)
    return Failure("internal_error", f"{error!r}. `duoduo daemon logs` has the details.")


async def refuse(request: Request, error: Exception) -> Response:
    failure = as_failure(error)
    status = (
        _STATUS.get(failure.code, 400)
        if isinstance(failure, Refusal)
        else 507
        if failure.code == "storage_failed"
        else 500
    )
    return JSONResponse({"error": failure.to_json()}, getattr(error, "status_code", status))
