"""OAuth 2.1 with PKCE. The owner's passkey is the only thing that turns a request into a token."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit

import jinja2
import msgspec
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from webauthn.helpers import bytes_to_base64url

from duoduo.channel import MAIL_SCOPES
from duoduo.refusal import Refusal
from duoduo_channels.link import Link
from duoduo_channels.tether import clients
from duoduo_channels.tether.address import Address
from duoduo_channels.tether.passkeys import NONE_YET, Passkeys
from duoduo_channels.tether.scopes import MAIL, SCOPES
from duoduo_channels.tether.tickets import Rate, Tickets, digest

PAGES = Path(__file__).with_name("pages")
MAX_QUERY_CHARS = 8000
Body = TypeVar("Body", bound=msgspec.Struct)
_templates = jinja2.Environment(loader=jinja2.FileSystemLoader(PAGES), autoescape=True)


class Asking(NamedTuple):
    """An authorization request. The owner's choices replace its name and scopes."""

    client: str
    label: str
    redirect: str
    pkce: str
    state: str | None
    scopes: list[str]
    name: str = ""


class Asked(msgspec.Struct):
    query: str  # The request that the page was made from.


class Named(Asked):
    name: str


class Choices(Named):
    scopes: list[object]


class FreeName(msgspec.Struct):
    name: str  # As it will be stored.
    replaces: bool  # The same client is connected under it now.


class Signed(msgspec.Struct):
    challenge: str
    credential: dict[str, Any]  # WebAuthn's own format.


class Invited(msgspec.Struct):
    secret: str


def page(name: str, status: int = 200, /, **values: Any) -> Response:
    return HTMLResponse(_templates.get_template(f"{name}.html").render(values), status)


class OAuth:
    def __init__(self, link: Link, passkeys: Passkeys) -> None:
        self._link = link
        self._address = Address.of(link.host)
        self._passkeys = passkeys
        self._registrations = Rate(60)
        self._name_checks = Rate(100)
        self._enrolments = Tickets[str](_stale)
        self._challenges = Tickets[Asking](_stale)
        self._codes = Tickets[Asking](_stale_code)

    def routes(self) -> list[Route]:
        return [*self._discovery(), *self._pages(), *self._posts()]

    def _discovery(self) -> list[Route]:
        return [
            Route("/.well-known/oauth-protected-resource", self.resource_metadata),
            Route("/.well-known/oauth-protected-resource/mcp", self.resource_metadata),
            Route("/.well-known/oauth-authorization-server", self.server_metadata),
        ]

    def _pages(self) -> list[Route]:
        return [
            Route("/", lambda request: page("home", address=self._address.origin)),
            Route("/authorize", self.authorize),
            Route("/enroll", lambda request: page("enroll", address=self._address.origin)),
            Route("/page.js", lambda request: FileResponse(PAGES / "page.js")),
            Route("/page.css", lambda request: FileResponse(PAGES / "page.css")),
        ]

    def _posts(self) -> list[Route]:
        endpoints = {
            "/register": self.register,
            "/token": self.token,
            "/authorize/name": self.check_name,
            "/authorize/decline": self.decline,
            "/authorize/begin": self.begin_approval,
            "/authorize/finish": self.finish_approval,
            "/enroll/check": self.check_link,
            "/enroll/begin": self.begin_enrolment,
            "/enroll/finish": self.finish_enrolment,
        }
        return [Route(path, endpoint, methods=["POST"]) for path, endpoint in endpoints.items()]

    async def resource_metadata(self, request: Request) -> Response:
        return JSONResponse(
            {
                "resource": self._address.resource,
                "authorization_servers": [self._address.origin],
                "scopes_supported": [*SCOPES],
                "bearer_methods_supported": ["header"],
            }
        )

    async def server_metadata(self, request: Request) -> Response:
        origin = self._address.origin
        return JSONResponse(
            {
                "issuer": origin,
                "authorization_endpoint": f"{origin}/authorize",
                "token_endpoint": f"{origin}/token",
                "registration_endpoint": f"{origin}/register",
                "scopes_supported": [*SCOPES],
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["none"],
                "client_id_metadata_document_supported": True,
                "authorization_response_iss_parameter_supported": True,
            }
        )

    async def register(self, request: Request) -> Response:
        self._registrations.spend()
        client = clients.described(await _body(request, clients.Metadata))
        registration = {
            "client_id": clients.register(client),
            "client_name": client.name,
            "redirect_uris": client.redirects,
            "grant_types": ["authorization_code"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        }
        return JSONResponse(registration, 201)

    async def authorize(self, request: Request) -> Response:
        """A bad request gets a page and no redirect, since nobody has vouched for its address."""
        try:
            asking = self._asking(request.url.query)
        except Refusal as refusal:
            return page("refused", 400, refusal=refusal)
        return page(
            "authorize",
            asking=asking,
            address=self._address.origin,
            document=clients.known(asking.client) is None,
            destination=clients.destination(asking.redirect),
            name=_suggested_name(asking.label),
            choices=_choices(asking.scopes),
            problem="" if self._passkeys.all() else NONE_YET,
        )

    async def check_name(self, request: Request) -> Response:
        self._name_checks.spend()
        named = await _body(request, Named)
        free = await self._free_name(named.name, self._asking(named.query))
        return JSONResponse(msgspec.to_builtins(free))

    async def decline(self, request: Request) -> Response:
        """This needs no passkey, since the way back carries nothing but the refusal."""
        asked = await _body(request, Asked)
        way_back = self._way_back(self._asking(asked.query), error="access_denied")
        return JSONResponse({"redirect": way_back})

    async def begin_approval(self, request: Request) -> Response:
        """The challenge stands for exactly this request, name and scopes."""
        chosen = await _body(request, Choices)
        asking = self._asking(chosen.query)
        scopes = [scope for scope in asking.scopes if scope in chosen.scopes]
        if not scopes:
            raise Refusal("invalid_scope", "Tick at least one thing that this assistant may do.")
        self._name_checks.spend()
        free = await self._free_name(chosen.name, asking)
        challenge = self._challenges.issue(asking._replace(scopes=scopes, name=free.name))
        return JSONResponse(self._passkeys.request_options(challenge))

    async def finish_approval(self, request: Request) -> Response:
        signed = await _body(request, Signed)
        asking = self._challenges.take(signed.challenge)
        self._passkeys.verify(signed.challenge, signed.credential)
        await self._free_name(asking.name, asking)  # It may have been taken meanwhile.
        # Only the owner gets this far, so a stranger cannot make this machine fetch anything.
        await self._check_document(asking)
        return JSONResponse({"redirect": self._way_back(asking, code=self._codes.issue(asking))})

    async def token(self, request: Request) -> Response:
        body = await request.body()
        asking = self._redeem(_single(body.decode(errors="replace")))
        token = await self._connect(asking)
        scope = " ".join(asking.scopes)
        return JSONResponse({"access_token": token, "token_type": "Bearer", "scope": scope})

    async def check_link(self, request: Request) -> Response:
        invited = await _body(request, Invited)
        self._passkeys.check_invitation(invited.secret)
        return JSONResponse({})

    async def begin_enrolment(self, request: Request) -> Response:
        invited = await _body(request, Invited)
        self._passkeys.check_invitation(invited.secret)
        challenge = self._enrolments.issue(invited.secret)
        return JSONResponse(self._passkeys.creation_options(challenge))

    async def finish_enrolment(self, request: Request) -> Response:
        signed = await _body(request, Signed)
        secret = self._enrolments.take(signed.challenge)
        self._passkeys.enrol(secret, signed.challenge, signed.credential)
        await asyncio.to_thread(self._passkeys.report)
        return JSONResponse({})

    def _asking(self, query: str) -> Asking:
        given = _single(query)
        client_id = given.get("client_id", "")
        redirect = clients.check_redirect(given.get("redirect_uri"))
        label = _checked_label(client_id, redirect)
        pkce = _code_challenge(given)
        self._check_resource(given)
        return Asking(client_id, label, redirect, pkce, given.get("state"), _offered_scopes(given))

    async def _free_name(self, name: str, asking: Asking) -> FreeName:
        answer = await self._link.call("external name", name=name[:100], client=asking.client)
        return msgspec.convert(answer, FreeName)

    async def _check_document(self, asking: Asking) -> None:
        if clients.known(asking.client) is None:
            document = await self._link.call("external document", url=asking.client)
            clients.documented(asking.client, document).check(asking.redirect)

    def _way_back(self, asking: Asking, **answer: str) -> str:
        answer["iss"] = self._address.origin
        if asking.state is not None:
            answer["state"] = asking.state
        separator = "&" if "?" in asking.redirect else "?"
        return asking.redirect + separator + urlencode(answer)

    def _redeem(self, form: QueryParams) -> Asking:
        if form.get("grant_type") != "authorization_code":
            raise Refusal("unsupported_grant_type", "Use authorization_code. Tokens do not expire.")
        asking = self._codes.take(form.get("code", ""))
        self._check_resource(form)
        if not _is_as_approved(form, asking):
            text = "The client, redirect or verifier is not the one that was approved."
            raise Refusal("invalid_grant", text)
        return asking

    async def _connect(self, asking: Asking) -> str:
        token = secrets.token_urlsafe(32)
        await self._link.call(
            "external connect",
            digest=digest(token),
            scopes=asking.scopes,
            address=self._address.origin,
            name=asking.name,
            client=asking.client,
            label=asking.label,
        )
        return token

    def _check_resource(self, given: Mapping[str, str]) -> None:
        ours = self._address
        wanted = given.get("resource", ours.resource).rstrip("/").lower()
        if wanted not in (ours.resource, ours.origin):
            text = f"Tokens are given for {ours.resource} alone. Use that address."
            raise Refusal("invalid_target", text)


def _stale() -> Refusal:
    return Refusal("bad_challenge", "This attempt is used or has expired. Try again.")


def _stale_code() -> Refusal:
    return Refusal("invalid_grant", "The code is unknown, used or expired.")


def _suggested_name(label: str) -> str:
    return re.sub(r"[\W_]+", "-", label.lower())[:40].strip("-")


def _checked_label(client_id: str, redirect: str) -> str:
    """What to call the client. A registered one must have declared the redirect."""
    client = clients.known(client_id)
    if client is None:
        return urlsplit(client_id).netloc
    client.check(redirect)
    return client.name


def _code_challenge(given: QueryParams) -> str:
    if given.get("response_type") != "code":
        raise Refusal("unsupported_response_type", "The client must ask for response_type=code.")
    pkce = given.get("code_challenge", "")
    is_well_formed = re.fullmatch(r"[A-Za-z0-9_-]{43}", pkce)
    if given.get("code_challenge_method") != "S256" or not is_well_formed:
        raise Refusal("invalid_request", "The client must use PKCE with S256.")
    return pkce


def _offered_scopes(given: QueryParams) -> list[str]:
    """Clients add scopes, such as offline_access. One that names none of ours is offered all."""
    named = set(given.get("scope", "").split())
    if not named.isdisjoint(MAIL_SCOPES):
        named.update(MAIL_SCOPES)
    return [scope for scope in SCOPES if scope in named] or [*SCOPES]


def _choices(offered: list[str]) -> dict[str, str]:
    """The boxes to tick. Neither of mail's scopes is of use alone, so one box stands for both."""
    choices = {}
    for scope in offered:
        if scope == MAIL:
            choices[" ".join(MAIL_SCOPES)] = SCOPES[scope]
        elif scope not in MAIL_SCOPES:
            choices[scope] = SCOPES[scope]
    return choices


def _is_as_approved(form: QueryParams, asking: Asking) -> bool:
    return (
        form.get("client_id") == asking.client
        and form.get("redirect_uri", asking.redirect) == asking.redirect
        and _proves(form.get("code_verifier", ""), asking.pkce)
    )


def _proves(verifier: str, challenge: str) -> bool:
    proof = bytes_to_base64url(hashlib.sha256(verifier.encode()).digest())
    return 43 <= len(verifier) <= 128 and proof == challenge


def _single(query: str) -> QueryParams:
    if len(query) <= MAX_QUERY_CHARS:
        given = QueryParams(query)
        if len(given) == len(given.multi_items()):
            return given
    text = f"Give each parameter once, in up to {MAX_QUERY_CHARS} characters."
    raise Refusal("invalid_request", text)


async def _body(request: Request, shape: type[Body]) -> Body:
    try:
        return msgspec.convert(await request.json(), shape)
    except (ValueError, RecursionError):
        fields = ", ".join(shape.__struct_fields__)
        raise Refusal("invalid_request", f"The body must be a JSON object with {fields}.") from None
