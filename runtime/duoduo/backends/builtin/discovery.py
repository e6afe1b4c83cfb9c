"""Asking a server which models it has, and how much each can take."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
from msgspec import Struct

from duoduo.backends import prices
from duoduo.backends.builtin import provider
from duoduo.backends.builtin.dialects import Dialect
from duoduo.backends.builtin.provider import Count, Endpoint
from duoduo.backends.builtin.wire import Wire
from duoduo.backends.complaints import Reason
from duoduo.events import Json
from duoduo_base import addresses

T = TypeVar("T")
ASSUMED_WINDOW = 32_768
SMALL_WINDOW = 4096  # What Ollama and LM Studio give a model unless they are told otherwise.
OLLAMA_WINDOW = 16_384  # What we ask of Ollama, unless the owner or the model names a size.
OLLAMA_PORT = 11434
LM_STUDIO_PORT = 1234
ASKING_SECONDS = 10
MAX_PAGES = 20
_LOCAL_SERVERS = ("library", "ollama", "llamacpp", "vllm", "organization_owner")


@dataclass(frozen=True)
class Facts:
    window: int
    is_priced: bool = True  # False for weights that the owner runs, whatever they are called.
    sees_images: bool = True
    max_output: int | None = None
    is_ollama: bool = False  # It takes the context size from a request on its own API.
    is_settled: bool = True  # If not, the server is asked again before the next call.


class _Meta(Struct, frozen=True):
    n_ctx: Count | None = None


class Listed(Struct, frozen=True):
    """A row of the model list. Each kind of server has its own name for the window."""

    id: str = ""
    owned_by: str | None = None
    max_model_len: Count | None = None
    n_ctx: Count | None = None
    meta: _Meta | None = None
    loaded_context_length: Count | None = None
    context_length: Count | None = None
    context_window: Count | None = None
    max_input_tokens: Count | None = None
    max_context_length: Count | None = None
    max_tokens: Count | None = None

    @property
    def name(self) -> str:
        return self.id.removeprefix("models/")

    @property
    def window(self) -> int | None:
        serving = self.max_model_len or self.n_ctx or (self.meta.n_ctx if self.meta else None)
        published = self.context_length or self.context_window or self.max_context_length
        return serving or self.max_input_tokens or published


class _Page(Struct):
    data: list[Any] | None = None
    has_more: bool = False
    last_id: str | None = None


class _OllamaModel(Struct):
    model_info: Json
    parameters: str = ""
    capabilities: list[str] | None = None


class _Loaded(Struct):
    name: str
    context_length: Count | None = None


class _Running(Struct):
    models: list[_Loaded] | None = None


class Discovery:
    def __init__(self, wire: Wire, endpoint: Endpoint, dialect: Dialect) -> None:
        self._wire = wire
        self._endpoint = endpoint
        self._dialect = dialect
        self._was_busy = False
        self.refusal: provider.Refused | None = None  # Why the last request got nothing.

    async def models(self) -> list[Listed]:
        """Nothing, if the server has no such list."""
        return await self._list(f"{self._endpoint.url}/models")

    async def facts(self, model: str, stated: int | None, may_set_window: bool) -> Facts:
        """`stated` is the window that the owner gave."""
        if stated and not addresses.is_near(self._endpoint.url):
            await prices.load(model, self._endpoint.url)
            return Facts(stated)
        listed = await self.models()
        entry = _find(listed, model)
        if self._looks_like_ollama(listed):
            shown = await self._ask("/api/show", _OllamaModel, {"model": model})
            if shown:
                return await self._ollama(model, shown, stated, may_set_window)
        if entry.owned_by == "organization_owner" or self._port() == LM_STUDIO_PORT:
            return await self._lm_studio(model, stated)
        is_priced = not self._runs_own_weights(model, entry)
        if is_priced:
            await prices.load(model, self._endpoint.url)
        window = stated or entry.window or self._published(model, is_priced) or ASSUMED_WINDOW
        return Facts(window, is_priced, max_output=entry.max_tokens, is_settled=not self._was_busy)

    def _published(self, model: str, is_priced: bool) -> int | None:
        window = prices.window(model, self._endpoint.url) if is_priced else None
        reserved = self._dialect.reserved_output
        return window - reserved if window and window > 2 * reserved else window

    def _runs_own_weights(self, model: str, entry: Listed) -> bool:
        is_file_name = re.search(r"^[^/]*:\w|gguf", model, re.IGNORECASE) is not None
        is_local_server = entry.owned_by in _LOCAL_SERVERS
        return addresses.is_near(self._endpoint.url) and (is_file_name or is_local_server)

    def _looks_like_ollama(self, listed: list[Listed]) -> bool:
        if self._port() == OLLAMA_PORT or any(each.owned_by == "library" for each in listed):
            return True
        tagged = [each for each in listed if ":" in each.id and not each.window]
        return addresses.is_near(self._endpoint.url) and bool(tagged)

    async def _ollama(
        self, model: str, shown: _OllamaModel, stated: int | None, may_set_window: bool
    ) -> Facts:
        sees_images = shown.capabilities is None or "vision" in shown.capabilities
        facts = Facts(SMALL_WINDOW, is_priced=False, sees_images=sees_images)
        own = re.search(r"^num_ctx\s+(\d+)", shown.parameters, re.MULTILINE)
        found = int(own[1]) if own else await self._loaded_window(model)
        if may_set_window:
            wanted = stated or max(found or 0, OLLAMA_WINDOW)
            return replace(facts, window=min(wanted, _trained(shown) or wanted), is_ollama=True)
        if not own:  # A request with no prompt only loads the model, at the server's own size.
            await self._ask("/api/generate", Json, {"model": model, "stream": False}, seconds=300)
            found = await self._loaded_window(model)
        real = min(found or SMALL_WINDOW, _trained(shown) or OLLAMA_WINDOW * 64)
        return replace(facts, window=min(real, stated or real), is_settled=found is not None)

    async def _loaded_window(self, model: str) -> int | None:
        running = await self._ask("/api/ps", _Running) or _Running()
        for loaded in running.models or ():
            if loaded.name in (model, f"{model}:latest"):
                return loaded.context_length
        return None

    async def _lm_studio(self, model: str, stated: int | None) -> Facts:
        """It tells the real size only of a model that is loaded, and cuts what does not fit."""
        entry = _find(await self._list(f"{self._endpoint.root}/api/v0/models"), model)
        loaded = entry.loaded_context_length
        if loaded:
            return Facts(min(loaded, stated or loaded), is_priced=False)
        return Facts(stated or SMALL_WINDOW, is_priced=False, is_settled=False)

    async def _list(self, url: str) -> list[Listed]:
        found: list[Listed] = []
        after = ""
        for _ in range(MAX_PAGES):
            page = await self._request(f"{url}{after}", _Page) or _Page()
            found += [provider.decoded_or(row, Listed()) for row in page.data or ()]
            if not page.has_more or not page.last_id:
                break
            after = f"?{httpx2.QueryParams(after_id=page.last_id)}"
        return [each for each in found if each.id]

    async def _ask(
        self, path: str, kind: type[T], body: Json | None = None, seconds: float = ASKING_SECONDS
    ) -> T | None:
        return await self._request(f"{self._endpoint.root}{path}", kind, body, seconds)

    async def _request(
        self, url: str, kind: type[T], body: Json | None = None, seconds: float = ASKING_SECONDS
    ) -> T | None:
        client = self._wire.client(self._endpoint)
        method = "POST" if body else "GET"
        try:
            response = await client.request(
                method, url, json=body, headers=self._headers(), timeout=seconds
            )
        except httpx2.HTTPError as error:
            raise self._wire.unreachable(self._endpoint, error) from None
        if response.status_code != 200:
            self.refusal = provider.refused(response)
            self._was_busy = self.refusal.complaint.reason in (Reason.BUSY, Reason.KEY)
            return None
        with suppress(ValueError, RecursionError):
            return provider.decoded(response.json(), kind)
        return None

    def _headers(self) -> dict[str, str]:
        headers = self._endpoint.headers
        if self._dialect.api == "anthropic":
            headers["X-Api-Key"] = self._endpoint.key or provider.NO_KEY
            headers["Anthropic-Version"] = "2023-06-01"
        return headers

    def _port(self) -> int | None:
        return urlsplit(self._endpoint.url).port


def _find(listed: list[Listed], model: str) -> Listed:
    for entry in listed:
        if model in (entry.id, entry.name, entry.id.removesuffix(":latest")):
            return entry
    # llama.cpp answers to any name with the one model that it has.
    is_only = len(listed) == 1 and listed[0].owned_by == "llamacpp"
    return listed[0] if is_only else Listed()


def _trained(shown: _OllamaModel) -> int | None:
    for name, value in shown.model_info.items():
        if re.fullmatch(r"[^.]+\.context_length", name) and isinstance(value, int):
            return value
    return None
