"""Web search and pages. The daemon makes these requests, so no key enters the sandbox."""

from collections.abc import Awaitable, Callable
from itertools import islice
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from duoduo.decoding import decode
from duoduo.events import Event, Facts, Message, ToolResult
from duoduo.refusal import Failure, Refusal
from duoduo.store import keys
from duoduo.store.store import Store
from duoduo.tool import Ask, Call, Outcome, Permissions, Tool, schema
from duoduo.tools.github import GitHub, NoSuchPath
from duoduo.tools.links import links_in, typed_links
from duoduo_base.addresses import is_near

if TYPE_CHECKING:
    from duoduo.documents.document import Document
    from duoduo.tools.fetch import Fetched, Fetcher

SEARCH_KEY = "ALADUO_SEARCH_API_KEY"
SEARCH_URLS = {"brave": "https://api.search.brave.com", "tavily": "https://api.tavily.com"}


_Run = Callable[[Call], Awaitable[Outcome]]
MAX_RESULTS = 8
MAX_LINKS = 300
_FETCH = "Read a web page or document. An address that nobody gave you needs approval."
_SEARCH = "Search the web."
_GITHUB = "GET a GitHub REST path, such as /repos/OWNER/NAME/issues. Read-only."


class _SearchResult(Struct):
    url: str
    title: str | None = None
    content: str | None = None
    description: str | None = None

    def text(self) -> str:
        excerpt = self.content or self.description or ""
        return f"{self.title}\n{self.url}\n{excerpt[:400]}"


class _Found(Struct):
    results: list[_SearchResult] = []


class Web:
    def __init__(self, store: Store, fetcher: Callable[[], "Fetcher"]) -> None:
        self._store = store
        self._fetcher = fetcher
        self.troubles: dict[str, str] = {}  # By connection, until it next works.

    def tools(self, permissions: Permissions) -> list[Tool]:
        found = [self._fetch_tool(permissions)]
        settings = self._store.config.host()
        if settings[keys.SEARCH_PROVIDER]:
            search = self._watched("search", self.search)
            found.append(_connection(permissions, "WebSearch", _SEARCH, "query", search))
        if settings[keys.GITHUB_AUTH]:
            get = self._watched("github", GitHub(self._store).get)
            found.append(_connection(permissions, "GitHub", _GITHUB, "path", get))
        return found

    def _watched(self, connection: str, run: _Run) -> _Run:
        async def watched(call: Call) -> Outcome:
            try:
                outcome = await run(call)
            except NoSuchPath:
                raise
            except Failure as failure:
                self.troubles[connection] = failure.message
                raise
            self.troubles.pop(connection, None)
            return outcome

        return watched

    def _fetch_tool(self, permissions: Permissions) -> Tool:
        async def ask(call: Call) -> Ask | None:
            from duoduo.tools.fetch import parse

            url = parse(call["url"])
            if self.is_known(permissions, str(url)):
                return None
            return Ask(f"Open {url}", needs=(url.host,))

        async def run(call: Call) -> Outcome:
            return await self._fetch(call, permissions)

        parameters = schema({"url": "string"}, {"pages": "string"})
        return Tool("WebFetch", _FETCH, parameters, run, ask)

    async def search(self, call: Call) -> Outcome:
        answer = await self._ask_search_service(call["query"][:400])
        found = decode(answer, _Found, "connection_failed", "The search service's answer")
        results = found.results[:MAX_RESULTS]
        text = "\n\n".join(result.text() for result in results) or "No results."
        return Outcome(text, facts=Facts(links=tuple(result.url for result in results)))

    async def _ask_search_service(self, query: str) -> Any:
        settings = self._store.config.host()
        provider = settings[keys.SEARCH_PROVIDER]
        key = self._store.environment.get(SEARCH_KEY)
        base = settings[keys.SEARCH_URL] or SEARCH_URLS.get(provider or "")
        if not base:
            advice = "SearXNG needs its address: `duoduo connect search searxng --url URL`."
            raise Refusal("not_connected", advice)
        if provider == "brave":
            return await _brave(base, key, query)
        if provider == "tavily":
            body = {"query": query, "max_results": MAX_RESULTS}
            headers = {"Authorization": f"Bearer {key}"}
            return await _json("POST", f"{base}/search", json=body, headers=headers)
        return await _json("GET", f"{base}/search", params={"q": query, "format": "json"})

    async def _fetch(self, call: Call, permissions: Permissions) -> Outcome:
        local = self._typed_origins(permissions)
        page = await self._fetcher().get(call["url"], local=local)
        document = await _read(page, call.get("pages", ""))
        links = list(dict.fromkeys([page.url, *links_in(document.text)]))
        facts = Facts(links=tuple(links[:MAX_LINKS]), sender=page.url)
        if page.status >= 400:
            return Outcome(f"HTTP {page.status}\n{document.text}", error=True, facts=facts)
        text = document.text or "[The page has no text. It may need a browser to run its scripts.]"
        return Outcome(text, facts=facts, images=document.images)

    def is_known(self, permissions: Permissions, url: str) -> bool:
        """Whether the model cannot have packed anything into it: the owner's, or a result's."""
        known = self.typed(permissions)
        for event in self._recent(permissions):
            if isinstance(event.body, Message):
                known += event.body.links
            elif isinstance(event.body, ToolResult) and _may_lead(event.body.facts.sender, url):
                known += event.body.facts.links
        return _page_of(url) in map(_page_of, known)

    def _typed_origins(self, permissions: Permissions) -> set[str]:
        from duoduo.tools.fetch import origin_of

        return set(filter(None, map(origin_of, self.typed(permissions))))

    def typed(self, permissions: Permissions) -> list[str]:
        """The addresses in the owner's recent messages."""
        own = [event for event in self._recent(permissions) if event.origin == "owner"]
        return [link for event in own for link in typed_links(event.text)]

    def _recent(self, permissions: Permissions) -> list[Event]:
        if not permissions.connected:
            return []
        timeline = self._store.timeline
        return list(islice(timeline.backwards(permissions.session, Message, ToolResult), 200))


def _connection(
    permissions: Permissions,
    name: str,
    description: str,
    argument: str,
    run: _Run,
) -> Tool:
    """A tool that uses one of the owner's accounts, which only a private turn may do unasked."""

    async def ask(call: Call) -> Ask | None:
        return None if permissions.connected else Ask(f"{name}: {call[argument]}", needs=(name,))

    return Tool(name, description, schema({argument: "string"}), run, ask)


def _may_lead(page: str | None, url: str) -> bool:
    """A link to the owner's own network counts only on a page of that same server."""
    from duoduo.tools.fetch import origin_of

    return not is_near(url) or origin_of(page or "") == origin_of(url)


def _page_of(url: str) -> str:
    from duoduo.tools.fetch import parse

    try:
        parsed = parse(url)
    except Refusal:
        return ""
    return str(parsed.copy_with(fragment=None, raw_path=parsed.raw_path))


async def _read(page: "Fetched", pages: str) -> "Document":
    from duoduo.documents import reader
    from duoduo.documents.document import Options, page_range

    first, last = page_range(pages)
    is_html = "html" in page.type
    options = Options(first, last, charset=page.charset, web_page=is_html, url=page.url)
    return await reader.read(page.content, page.url.partition("?")[0], options)


async def _brave(base: str, key: str, query: str) -> Any:
    headers = {"X-Subscription-Token": key, "Accept": "application/json"}
    parameters = {"q": query, "count": MAX_RESULTS}
    answer = await _json("GET", f"{base}/res/v1/web/search", params=parameters, headers=headers)
    return answer.get("web", {})


async def _json(method: str, url: str, **request: Any) -> Any:
    import httpx2

    try:
        async with httpx2.AsyncClient(timeout=30) as client:
            response = await client.request(method, url, **request)
        if response.status_code != 200:
            raise Failure(
                "connection_failed",
                f"{url} answered HTTP {response.status_code}: {response.text[:300]}",
            )
        return response.json()
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise Failure("connection_failed", f"{url} gave no usable answer: {error}") from None
