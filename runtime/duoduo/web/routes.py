"""The page's own routes, in front of the socket API."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from duoduo.home import Home
from duoduo.operations import workspace
from duoduo.refusal import Failure, Refusal
from duoduo.tools import folders

STATIC = Path(__file__).with_name("static")
CHUNK_BYTES = 1_000_000


def application(home: Home, feed: Callable[[], Response], api: ASGIApp) -> ASGIApp:
    async def frame(request: Request) -> Response:
        return FileResponse(STATIC / "frame.html")

    async def live(request: Request) -> Response:
        return feed()

    async def download(request: Request) -> Response:
        try:
            return _download(home, request.query_params.get("path", ""))
        except Failure as failure:
            return JSONResponse({"error": failure.to_json()}, 404)

    routes = [
        Route("/", frame),
        Route("/live", live),
        Route("/download", download),
        Mount("/static", StaticFiles(directory=STATIC)),
        Mount("", api),
    ]
    return Starlette(routes=routes)


def _download(home: Home, name: str) -> Response:
    """A file of the workspace, of any size. It is never shown, only saved."""
    path = workspace.locate(home, name)
    closing = ExitStack()
    try:
        file = closing.enter_context(folders.opened(path))
    except OSError as error:
        raise Refusal("not_a_file", f"{name}: {error.strerror}.") from None
    disposition = f"attachment; filename*=utf-8''{quote(path.name, safe='')}"
    headers = {"Content-Disposition": disposition}
    return StreamingResponse(_chunks(file, closing), 200, headers, "application/octet-stream")


def _chunks(file: IO[bytes], closing: ExitStack) -> Iterator[bytes]:
    with closing:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
