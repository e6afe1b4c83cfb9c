"""Which server and model the settings select."""

import re
from dataclasses import dataclass

from duoduo.backends.backend import Model
from duoduo.backends.builtin import catalogue, proofs
from duoduo.backends.builtin.catalogue import LocalModel
from duoduo.backends.builtin.provider import Endpoint
from duoduo.decoding import decode_written
from duoduo.environment import Environment, looks_like_key, visible
from duoduo.refusal import Refusal
from duoduo.store import keys
from duoduo.store.keys import Api, Profile
from duoduo.store.settings import Settings
from duoduo.store.store import Store
from duoduo_base import addresses

# Nobody has the weights of these, so a server near by that offers one is a proxy.
_CLOSED_MODEL = re.compile(
    r"(^|[/.])(claude|gemini|grok|(chat)?gpt-(?!oss)|o\d(-|$))", re.IGNORECASE
)


@dataclass(frozen=True)
class Server:
    model: Model
    place: Endpoint | LocalModel
    window: int | None  # As the owner or the catalogue states it.
    api: Api | None = None  # As the owner chose it.

    @property
    def url(self) -> str:
        return self.place.url if isinstance(self.place, Endpoint) else ""


def select(store: Store, settings: Settings) -> Server:
    """The model that answers first."""
    environment = store.environment
    name = settings[keys.model("builtin")] or _named_in(environment)
    profile = settings[keys.profile(name)]
    window = profile.window or settings[keys.WINDOW]
    capable = settings[keys.CAPABLE]
    if not profile.endpoint and not environment.get("ALADUO_BASE_URL"):
        chosen = settings[keys.model("builtin")] or settings[keys.LOCAL_MODEL]
        return _embedded(store, catalogue.find(chosen or catalogue.STARTER), window, capable)
    if not name:
        cause = f"Name the endpoint's model: set ALADUO_MODEL in {environment.file}."
        raise Refusal("no_model", cause)
    return _served(environment, settings, name, window, capable is not False)


def fallback(store: Store, settings: Settings, name: str) -> Server:
    """A model to fall back on. What the settings say of the first model is not about this one."""
    profile = settings[keys.profile(name)]
    has_endpoint = profile.endpoint or store.environment.get("ALADUO_BASE_URL")
    is_downloaded = not profile.endpoint and catalogue.is_downloaded(name, store.home)
    if is_downloaded or not has_endpoint:
        return _embedded(store, catalogue.find(name), profile.window, None)
    return _served(store.environment, settings, name, profile.window, True)


def checked_key(key: str, setting: str) -> str:
    """A key that a header can carry. No error shows it, in whole or in part."""
    key = visible(key).strip()
    stray = re.search(r"[^!-~]", key)
    if stray:
        character = f"U+{ord(stray[0]):04X}, at place {stray.start() + 1}"
        cause = f"{setting} holds a character that no key has ({character}). Paste the key again."
        raise Refusal("bad_key", cause)
    return key


def _named_in(environment: Environment) -> str:
    name = environment.get("ALADUO_MODEL").strip()
    if name and (looks_like_key(name) or _is_the_key(name, environment)):
        cause = "ALADUO_MODEL looks like a key, not a model id. A key goes in ALADUO_API_KEY."
        raise Refusal("bad_environment", cause)
    return name


def _is_the_key(name: str, environment: Environment) -> bool:
    return len(name) >= 16 and name == environment.get("ALADUO_API_KEY")


def _embedded(store: Store, entry: LocalModel, window: int | None, capable: bool | None) -> Server:
    proof = proofs.stored(entry, store.home)
    if capable is None:
        capable = proof is not None and proof.calls_tools
    most = min(entry.window, proof.window) if proof else entry.window
    model = Model(entry.label, capable, "high", local=True)
    return Server(model, entry, min(window or most, most))


def _served(
    environment: Environment, settings: Settings, name: str, window: int | None, capable: bool
) -> Server:
    profile = settings[keys.profile(name)]
    endpoint = _endpoint(environment, name, profile)
    local = addresses.is_near(endpoint.url) and not _is_passed_on(name, settings[keys.HOSTED])
    model = Model(name, capable, profile.max_effort or "high", local)
    return Server(model, endpoint, window, profile.api or _api(environment, profile))


def _is_passed_on(name: str, stated: bool | None) -> bool:
    """Whether a server on the owner's own network would send the request to someone else's."""
    if name.endswith((":cloud", "-cloud")):  # Ollama's tag for a model on its maker's servers.
        return True
    if stated is None:
        return _CLOSED_MODEL.search(name) is not None
    return stated


def _endpoint(environment: Environment, name: str, profile: Profile) -> Endpoint:
    url = profile.endpoint or keys.endpoint(environment.get("ALADUO_BASE_URL"))
    # The host's key goes only to the host's endpoint.
    if profile.credential or profile.endpoint:
        variable = re.search(r"\$\{(\w+)\}", profile.credential or "")
        setting = variable[1] if variable else f"the key for {name}"
        key = environment.expand(profile.credential or "")
    else:
        setting = "ALADUO_API_KEY"
        key = environment.get(setting)
    return Endpoint(url, checked_key(key, setting), setting)


def _api(environment: Environment, profile: Profile) -> Api | None:
    """Like the key, ALADUO_API is about the host's endpoint alone."""
    written = environment.get("ALADUO_API")
    if profile.endpoint or not written:
        return None
    try:
        api: Api = decode_written(written, Api)
    except Refusal:
        cause = "ALADUO_API must be chat, responses or anthropic. A key goes in ALADUO_API_KEY."
        raise Refusal("bad_environment", cause) from None
    return api
