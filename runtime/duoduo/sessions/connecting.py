"""Choosing a model: list what a service has, try one, and save it only if it worked."""

import asyncio
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import msgspec
from msgspec import structs

from duoduo.backends import runtimes, services
from duoduo.backends.builtin import catalogue, download, proofs
from duoduo.backends.builtin.servers import checked_key
from duoduo.backends.services import LOCAL, OTHER, SERVICES
from duoduo.decoding import decode_written
from duoduo.environment import SET_ASIDE, visible
from duoduo.events import Json
from duoduo.refusal import Failure, Refusal, unknown
from duoduo.sessions import probe
from duoduo.sessions.probe import Findings
from duoduo.sessions.turn import Runner
from duoduo.sessions.turn_builder import TurnBuilder
from duoduo.store import keys
from duoduo.store.settings import Settings

MAX_NAMED = 40
_ENDPOINT_VARIABLES = ("ALADUO_BASE_URL", "ALADUO_API", "ALADUO_API_KEY", "ALADUO_MODEL")


@dataclass(frozen=True)
class Choice:
    """What the owner has said. Whatever is empty has a default."""

    service: str
    url: str = ""
    model: str = ""
    key: str = field(default="", repr=False)
    api: str = ""
    tools: bool = True


def service_names() -> list[str]:
    return [*SERVICES, *runtimes.VENDORS, LOCAL]


class Connecting:
    def __init__(
        self, runner: Runner, builder: TurnBuilder, choice: Choice, progress: Callable[[str], None]
    ) -> None:
        self._runner = runner
        self._builder = builder
        self._store = runner.store
        self._environment = runner.store.environment
        self._choice = choice
        self._progress = progress
        self._key = checked_key(choice.key, "The key")
        if self._key:
            self._environment.borrowed.add(self._key)
        self._service = _service(choice)

    async def models(self) -> list[str]:
        if self._service == LOCAL:
            return list(
                dict.fromkeys([*catalogue.entries(), *catalogue.downloaded(self._store.home)])
            )
        settings = self._settings_for(self._choice.model or "any")
        return services.for_chat(
            await self._runner.runtimes[settings[keys.RUNTIME]].choices(settings)
        )

    async def connect(self) -> str:
        """Returns what to tell the owner."""
        if self._service == LOCAL:
            return await self._connect_local()
        if self._service in runtimes.VENDORS:
            return await self._connect_vendor()
        return await self._connect_endpoint()

    async def _connect_endpoint(self) -> str:
        model = self._model() or await self._only_model()
        found = await self._examine(self._settings_for(model))
        profile = self._profile()
        values = [profile.endpoint, profile.api, profile.credential, model]
        self._save_builtin(dict(zip(_ENDPOINT_VARIABLES, values, strict=True)), self._own(model))
        return self._report(found)

    async def _connect_vendor(self) -> str:
        variable = runtimes.adapter(self._service).program.key_variable
        if self._key and not variable:
            cause = f"Put the provider's key in {self._environment.file}, or sign in with it."
            raise Refusal("bad_arguments", f"{self._service} has several providers. {cause}")
        before = self._environment.stored().get(variable)
        if self._key:  # The program is given only a key that is in the file.
            self._environment.set(variable, self._key)
        try:
            found = await self._examine(self._settings_for(self._model()))
        except BaseException:
            if self._key:
                self._environment.set(variable, before)
            raise
        changes: Json = {keys.RUNTIME.name: self._service}
        if self._choice.model:
            changes[keys.model(self._service).name] = self._model()
        self._store.config.change(self._store.config.global_path(), changes)
        return self._report(found)

    async def _connect_local(self) -> str:
        home = self._store.home
        name = self._model() or catalogue.recommended().name
        loop = asyncio.get_running_loop()

        def progress(text: str) -> None:
            loop.call_soon_threadsafe(self._progress, text)

        entry = await asyncio.to_thread(download.resolve, name)
        await asyncio.to_thread(download.pull, entry, home, progress)
        proofs.forget(entry, home)
        self._progress(f"Trying {entry.label}.")
        calls_tools = await self._runner.runtimes.builtin().try_local(entry)
        self._save_builtin(dict.fromkeys(_ENDPOINT_VARIABLES), {keys.LOCAL_MODEL.name: entry.name})
        if entry.name == catalogue.STARTER:
            return self._with_warnings(catalogue.STARTER_LIMITS)
        ability = "can call tools" if calls_tools else "called no tool, so it is given none"
        return self._with_warnings(f"{entry.label} is the model now. It {ability}.")

    def _model(self) -> str:
        model = visible(self._choice.model).strip()
        if model and model == self._key:
            raise Refusal("bad_value", "That is the key, not a model id.")
        return model and keys.model_id(model)

    async def _only_model(self) -> str:
        models = await self.models()
        if len(models) == 1:
            return models[0]
        offered = ", ".join(models[:MAX_NAMED]) or "none that it lists"
        if len(models) > MAX_NAMED:
            offered += f", and {len(models) - MAX_NAMED} more that --list shows"
        raise Refusal("no_model", f"Name a model with --model. The server has: {offered}.")

    def _settings_for(self, model: str) -> Settings:
        """The settings as they would be, which nothing else sees yet."""
        values: Json = {keys.RUNTIME.name: self._service}
        if self._service in SERVICES:
            values = {keys.RUNTIME.name: "builtin", keys.CAPABLE.name: self._choice.tools}
            values[keys.profile(model).name] = msgspec.to_builtins(self._profile(model))
        if model:
            values[keys.model(values[keys.RUNTIME.name]).name] = model
        return self._store.config.host().under("connect", self._store.config.global_path(), values)

    def _profile(self, model: str = "") -> keys.Profile:
        service = SERVICES[self._service]
        url = keys.endpoint(self._url())
        key = self._key
        if not key and url == self._environment.get("ALADUO_BASE_URL").rstrip("/"):
            key = self._environment.get("ALADUO_API_KEY")  # Another model of the same service.
        key = key or self._environment.stored().get(_kept_for(url), "")
        if not key and service.key_variable and not self._choice.url:
            raise Refusal("no_key", f"{service.label} needs a key. Give it with `--key -`.")
        api = self._choice.api or service.api
        stored = self._store.config.host()[keys.profile(model)]
        chosen_api = decode_written(api, keys.Api) if api else None
        return structs.replace(stored, endpoint=url, api=chosen_api, credential=key or None)

    def _url(self) -> str:
        if self._choice.url:
            return services.base_url(visible(self._choice.url))
        if self._service == "ollama" and self._environment.get("OLLAMA_HOST"):
            return services.ollama_url(self._environment.get("OLLAMA_HOST"))
        if self._service == OTHER:
            raise Refusal("bad_arguments", "Give the server's address with --url.")
        return SERVICES[self._service].url

    async def _examine(self, settings: Settings) -> Findings:
        self._progress("Trying one tool call.")
        found = await probe.examine(self._runner, self._builder, settings, must_answer=True)
        if found.model.capable and not found.calls_tools:
            advice = "Choose another, or use it without tools (--no-tools)."
            raise Failure("not_capable", f"{found.name} called no tool. {advice}")
        if found.room and not found.room.ok:
            raise Failure("window_too_small", found.room.text)
        return found

    def _own(self, model: str) -> Json:
        """The settings that an endpoint's model needs. An older profile must not outrank it."""
        changes: Json = {}
        if not self._choice.tools:
            changes[keys.CAPABLE.name] = False
        stored = self._store.config.host()[keys.profile(model)]
        kept = structs.replace(stored, endpoint=None, api=None, credential=None)
        if kept != stored:
            changes[keys.profile(model).name] = msgspec.to_builtins(kept) or None
        return changes

    def _save_builtin(self, variables: dict[str, str | None], changes: Json) -> None:
        self._keep_earlier_key(variables["ALADUO_BASE_URL"] or "", variables["ALADUO_API_KEY"])
        # Without the address in between, no key can ever go to the other service.
        self._environment.set("ALADUO_BASE_URL", None)
        for name in reversed(_ENDPOINT_VARIABLES):
            self._environment.set(name, variables[name])
        config = self._store.config
        outranking = (keys.RUNTIME.name, keys.model("builtin").name, keys.CAPABLE.name)
        removed = {name: None for name in outranking if name in config.host().names()}
        if removed or changes:
            config.change(config.global_path(), {**removed, **changes})

    def _keep_earlier_key(self, url: str, key: str | None) -> None:
        """A service shows a key only once."""
        environment = self._environment
        earlier_url = environment.stored().get("ALADUO_BASE_URL", "").rstrip("/")
        earlier_key = environment.stored().get("ALADUO_API_KEY")
        if not earlier_key or (earlier_url, earlier_key) == (url, key):
            return
        name = _kept_for(earlier_url)
        if environment.stored().get(name) != earlier_key:
            environment.set_aside(name)
            environment.set(name, earlier_key)
        self._progress(f"The earlier key stays in {environment.file} as {name}.")

    def _report(self, found: Findings) -> str:
        ability = "answers and can call tools" if found.calls_tools else "answers, without tools"
        text = f"{found.name} {ability}. It is the model from the next message."
        if found.model.account:
            return f"{text} It is using a {found.model.account}. Older conversations need /clear."
        return self._with_warnings(text)

    def _with_warnings(self, text: str) -> str:
        stored = self._environment.stored()
        process = self._environment.process
        names = [name for name in _ENDPOINT_VARIABLES if name in process]
        outranking = ", ".join(name for name in names if process[name] != stored.get(name, ""))
        if not outranking:
            return text
        advice = "Unset that, and run `duoduo daemon restart`."
        return f"{text}\nBut the environment sets {outranking}, which outranks the file. {advice}"


def _kept_for(url: str) -> str:
    """The variable for a key that is out of use. The digest binds it to exactly this address."""
    host = re.sub(r"[^A-Z0-9]", "_", (urlsplit(url).hostname or "").upper())
    digest = hashlib.sha256(url.encode()).hexdigest()[:8].upper()
    return f"{SET_ASIDE}ALADUO_API_KEY_{host}_{digest}"


def _service(choice: Choice) -> str:
    name = choice.service.lower().replace("-", "").replace(" ", "")
    if not name and choice.url:
        return OTHER
    if not name:
        listed = ", ".join(service_names())
        raise Refusal("bad_arguments", f"Name a service, or give --url. Choose from: {listed}.")
    if name not in service_names():
        raise unknown("bad_arguments", "service", keys.model_id(choice.service), service_names())
    return name
