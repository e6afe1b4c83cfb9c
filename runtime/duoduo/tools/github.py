"""Reading GitHub's REST API. The daemon makes the requests, so no token enters the sandbox."""

import asyncio
import base64
import json
from typing import TYPE_CHECKING, Any

from duoduo.refusal import Failure, Refusal
from duoduo.store import keys
from duoduo.store.store import Store
from duoduo.tool import Call, Outcome

if TYPE_CHECKING:
    import httpx2

GITHUB_TOKEN = "ALADUO_GITHUB_TOKEN"
MAX_MOVES = 5
_JSON = "application/vnd.github+json"
_RAW = "application/vnd.github.raw+json"


class NoSuchPath(Failure):
    """The connection works, but the request was wrong."""


class GitHub:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def get(self, call: Call) -> Outcome:
        base = self._store.config.host()[keys.GITHUB_URL]
        url = f"{base}/{call['path'].removeprefix(base).lstrip('/')}"
        response = await self._request(url, _JSON)
        try:
            answer = response.json()
        except ValueError:  # Some paths answer with text, or with nothing.
            return Outcome(response.text or f"HTTP {response.status_code}")
        if _is_file(answer):
            return await self._file(answer, url)
        text = json.dumps(_without_api_links(answer), ensure_ascii=False)
        following = response.links.get("next", {}).get("url")
        if following:
            text = f"[There are more pages. The next is {following.removeprefix(base)}]\n{text}"
        return Outcome(text)

    async def _file(self, answer: dict[str, Any], url: str) -> Outcome:
        from duoduo.documents import reader

        if answer["encoding"] == "base64":
            content = base64.b64decode(answer["content"])
        else:  # A file of over 1 MB comes only raw.
            content = (await self._request(url, _RAW)).content
        name = answer.get("path") or "The file"
        document = await reader.read(content, name)
        return Outcome(f"[{name}]\n{document.text}", images=document.images)

    async def _request(self, url: str, accept: str) -> "httpx2.Response":
        import httpx2

        headers = {"Authorization": f"Bearer {await self._token()}", "Accept": accept}
        try:
            async with httpx2.AsyncClient(timeout=30) as client:
                response = await _following_moves(client, url, headers)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise Failure("connection_failed", f"{url} gave no usable answer: {error}") from None
        if not response.is_success:
            cause = f"{url} answered HTTP {response.status_code}: {response.text[:300]}"
            if response.status_code in (404, 422):
                raise NoSuchPath("connection_failed", cause)
            raise Failure("connection_failed", cause)
        return response

    async def _token(self) -> str:
        environment = self._store.environment
        if self._store.config.host()[keys.GITHUB_AUTH] != "gh":
            return environment.get(GITHUB_TOKEN)
        token = await _token_of_gh(environment.for_child())
        if not token:
            cause = "The `gh` program is missing or signed out. Run `gh auth login`."
            raise Refusal("not_connected", cause)
        environment.borrowed.add(token)
        return token


async def _following_moves(
    client: "httpx2.AsyncClient", url: str, headers: dict[str, str]
) -> "httpx2.Response":
    """A renamed repository moves within the API. No other host is followed."""
    response = await client.get(url, headers=headers)
    for _ in range(MAX_MOVES):
        moved = response.next_request
        if moved is None or moved.url.netloc != response.url.netloc:
            break
        response = await client.send(moved)
    return response


async def _token_of_gh(variables: dict[str, str]) -> str:
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            "gh", "auth", "token", stdout=pipe, stderr=pipe, env=variables
        )
    except FileNotFoundError:
        return ""
    output, _ = await process.communicate()
    return output.decode().strip()


def _is_file(answer: Any) -> bool:
    return isinstance(answer, dict) and answer.get("encoding") in ("base64", "none")


def _without_api_links(value: Any) -> Any:
    """Most of a GitHub reply is links to other API paths, which would only fill the window."""
    if isinstance(value, list):
        return [_without_api_links(item) for item in value]
    if isinstance(value, dict):
        kept = [name for name in value if name == "html_url" or not name.endswith("url")]
        return {name: _without_api_links(value[name]) for name in kept}
    return value
