"""The socket API. What a request may do depends on the socket that it arrived on."""

import asyncio
import base64
import json
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, cast

from msgspec import Struct, structs
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from duoduo.core import Core
from duoduo.daemon.feed import Feed
from duoduo.decoding import T, decode
from duoduo.events import Delivered, Json, Message, Origin, seq_of
from duoduo.gateways.supervisor import Supervisor
from duoduo.home import kind_of
from duoduo.operations import dispatch, registry
from duoduo.operations.registry import Caller, Context
from duoduo.refusal import Failure, Refusal, from_os_error
from duoduo.sessions.commands import recognised
from duoduo.store.door import Incoming
from duoduo.store.secrets import Mask
from duoduo.tools import folders

log = logging.getLogger(__name__)
MAX_BODY_BYTES = 75_000_000  # 50 MB of attachments in base64, and 1 MB of text with its escapes.
_STATUS = {
    "owner_only": 403,
    "out_of_scope": 403,
    "message_too_large": 413,
    "attachment_too_large": 413,
    "storage_failed": 507,
}
MAX_IDS = 8


class PostedFile(Struct):
    name: str
    data: str  # In base64.

    def content(self) -> bytes:
        try:
            return base64.b64decode(self.data)
        except ValueError:
            raise Refusal("bad_request", f"The `data` of {self.name} is not base64.") from None


class PostedMessage(Struct):
    session: str
    text: str = ""
    id: str | int = ""
    ids: list[str | int] = []
    origin: str = "owner"
    sender: str = ""
    quoted: str = ""
    attachments: list[PostedFile] = []
    workspace: str | None = None
    shared: bool = False
    passive: bool = False
    local_only: bool = False
    for_answers: bool = False
    no_wait: bool = False
    unsure: bool = False
    edits: str = ""
    meta: Json = {}

    def message(self) -> Message:
        return Message(
            self.text,
            sender=self.sender[:200],
            quoted=self.quoted,
            passive=self.passive,
            local_only=self.local_only,
            for_answers=self.for_answers,
            no_wait=self.no_wait,
            unsure=self.unsure,
            edits=self.edits,
            meta=self.meta,
            shared=self.shared,
        )

    def incoming(self, source: str) -> Incoming:
        names = [self.id, *self.ids][:MAX_IDS]
        return Incoming(
            self.session,
            self.message(),
            origin=cast(Origin, self.origin),
            source=source,
            ids=[str(name) for name in names if name != ""],
            files=[(each.name, each.content()) for each in self.attachments],
        )


class PostedAcknowledgement(Struct):
    session: str
    events: list[str]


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
    return Starlette(
        routes=routes, exception_handlers=dict.fromkeys((Failure, HTTPException, Exception), refuse)
    )


class Api:
    def __init__(self, core: Core, supervisor: Supervisor | None = None) -> None:
        self._core = core
        self._supervisor = supervisor
        self._store = core.store

    async def post_message(self, request: Request) -> Response:
        posted = await _read(request, PostedMessage)
        caller = self._within(request, posted.session)
        if posted.origin not in caller.origins:
            raise Refusal("out_of_scope", f"This socket cannot speak as {posted.origin!r}.")
        incoming = posted.incoming(source=caller.name or kind_of(posted.session))
        if posted.origin == "owner":
            if posted.workspace is not None:
                self._set_workspace(posted.session, posted.workspace)
            if caller.role == "channel":
                self._check_decision(caller, posted.session, posted.message())
        return JSONResponse({"event_id": self._core.submit(incoming).id}, 202)

    async def follow(self, request: Request) -> Response:
        query = request.query_params
        session = query.get("session", "")
        caller = self._within(request, session or f"{request.state.caller.name}:")
        after = None
        if query.get("after"):
            after = self._store.spine.require(query["after"]).seq
        unread = query.get("unread") in ("1", "true")
        kind = "" if caller.sees_all else caller.name
        return Feed(self._core, session, kind, after, unread=unread)

    async def acknowledge(self, request: Request) -> Response:
        posted = await _read(request, PostedAcknowledgement)
        session = posted.session
        self._within(request, session)
        named = map(seq_of, posted.events)
        seqs = tuple(seq for seq in named if self._store.mailboxes.holds(session, "outbox", seq))
        if seqs:
            self._store.door.record(session, Delivered(seqs))
            self._store.mark_read(session)
        return JSONResponse({"acknowledged": len(seqs)})

    async def attachment(self, request: Request) -> Response:
        session = request.query_params.get("session", "")
        if not request.state.caller.sees_all:
            self._within(request, session)
        path = _file_in(self._store.door.files(session), request.query_params.get("file", ""))
        return FileResponse(path, filename=path.name, media_type="application/octet-stream")

    async def recall(self, request: Request) -> Response:
        limit = request.query_params.get("k", "10")
        arguments = {
            "query": request.query_params.get("q"),
            "k": int(limit) if limit.isdecimal() else limit,
        }
        return await self._result(request, "recall", arguments)

    async def status(self, request: Request) -> Response:
        return await self._result(request, "daemon status", {})

    async def operate(self, request: Request) -> Response:
        operation = registry.find(request.path_params["name"])
        lines = self._lines(request, operation, await read_json(request))
        return StreamingResponse(lines, media_type="application/x-ndjson")

    async def _result(self, request: Request, name: str, arguments: Json) -> Response:
        context = self._context(request, lambda kind, value: None)
        result = await dispatch.perform(context, registry.find(name), arguments)
        mask = self._store.door.mask()
        return JSONResponse(mask(result))

    async def _lines(
        self, request: Request, operation: registry.Operation, arguments: Json
    ) -> AsyncIterator[str]:
        loop = asyncio.get_running_loop()
        reports: asyncio.Queue[tuple[str, Any] | None] = asyncio.Queue()
        mask = self._store.door.mask()

        def report(kind: str, value: Any) -> None:
            loop.call_soon_threadsafe(reports.put_nowait, (kind, value))

        context = self._context(request, report)
        task = asyncio.create_task(dispatch.perform(context, operation, arguments))
        task.add_done_callback(lambda _: reports.put_nowait(None))
        try:
            while reported := await reports.get():
                yield _line(mask, *reported)
            async for chunk in _result_lines(mask, task.result()):
                yield chunk
        except Exception as error:  # noqa: BLE001 - `as_failure` logs what it does not know.
            yield _line(mask, "error", as_failure(error).to_json())
        finally:
            task.cancel()

    def _context(self, request: Request, report: registry.Report) -> Context:
        return Context(self._store.home, request.state.caller, report, self._core, self._supervisor)

    def _check_decision(self, caller: Caller, key: str, message: Message) -> None:
        """A channel decides only its own sessions' approvals, and a shared one only its own."""
        if recognised(message, "owner").command not in ("allow", "deny"):
            return
        session = self._store.sessions.get(key)
        shared = message.shared or (session is not None and session.shared)
        for request in self._core.approvals.pending():
            if request.id not in message.text.lower().split():
                continue
            asked_in = self._core.approvals.asked_in(request)
            own = asked_in == key if shared else kind_of(asked_in) == caller.name
            if not own:
                cause = "That approval belongs to another conversation. Answer it there."
                raise Refusal("out_of_scope", cause)

    def _within(self, request: Request, session: str) -> Caller:
        """A channel reaches only the sessions of its own kind, and a session's shell none."""
        caller: Caller = request.state.caller
        if caller.role == "owner":
            return caller
        if caller.role == "session" or not session.startswith(f"{caller.name}:"):
            raise Refusal("out_of_scope", "This socket cannot reach that session.")
        if self._store.kinds.named(caller.name).is_mailbox:
            raise Refusal("out_of_scope", "This socket has the external view only.")
        return caller

    def _set_workspace(self, session: str, given: str) -> None:
        store = self._store
        try:
            workspace = str(folders.check(Path(given), store.home))
        except Refusal as refusal:
            workspace = ""
            text = f"This conversation works in {store.home.workspace} instead. {refusal.message}"
            store.door.notice(session, text, once=f"{session} {text} {store.clock.today()}")
        store.sessions.update(structs.replace(store.sessions.open(session), workspace=workspace))


def _file_in(folder: Path, name: str) -> Path:
    if "\0" not in name:
        path = (folder / name).resolve()
        if path.is_relative_to(folder) and path.is_file():
            return path
    raise HTTPException(404)


def _line(mask: Mask, kind: str, value: Any) -> str:
    return json.dumps({kind: mask(value)}) + "\n"


async def _result_lines(mask: Mask, result: Any) -> AsyncIterator[str]:
    """An iterator's items may come from the disk, so they are read in a thread."""
    if not isinstance(result, Iterator):
        yield _line(mask, "result", result)
        return
    while items := await asyncio.to_thread(lambda: list(islice(result, 1000))):
        yield "".join(_line(mask, "item", item) for item in items)
    yield _line(mask, "result", None)


async def _read(request: Request, kind: type[T]) -> T:
    """A request's body. A field that is null counts as left out."""
    fields = await read_json(request)
    given = {name: value for name, value in fields.items() if value is not None}
    return decode(given, kind, "bad_request", "A field is missing or of the wrong type")


async def read_json(request: Request) -> dict[str, Any]:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BODY_BYTES:
            raise Refusal(
                "message_too_large", "A request may hold 1 MB of text and 50 MB of attachments."
            )
    with suppress(ValueError, RecursionError):
        body = json.loads(content or b"{}")
        if isinstance(body, dict):
            return body
    raise Refusal("bad_request", "The body must be one JSON object.")


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, OSError):
        return from_os_error(error)
    if isinstance(error, HTTPException):
        return Refusal("bad_request", f"{error.detail}.")
    log.error("A request failed", exc_info=error)
    return Failure("internal_error", f"{error!r}. `duoduo daemon logs` has the details.")


async def refuse(request: Request, error: Exception) -> Response:
    failure = as_failure(error)
    if isinstance(error, HTTPException):
        status = error.status_code
    else:
        status = _STATUS.get(failure.code, 400 if isinstance(failure, Refusal) else 500)
    return JSONResponse({"error": failure.to_json()}, status)
