"""Choose, download and check a model."""

from typing import TYPE_CHECKING, Annotated, Any

from duoduo.environment import Environment
from duoduo.home import Home
from duoduo.operations import layout
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Refusal

if TYPE_CHECKING:
    from duoduo.backends.builtin.catalogue import LocalModel

_TABLE = layout.table(
    "name",
    "download_mb",
    "memory_gb",
    "tokens_a_second",
    "capable",
    "downloaded",
    "in_use",
    empty="",
)


@operation("model connect")
async def connect(
    context: Context,
    service: str = "",
    *,
    url: Annotated[str, Option("The server's address, if it is not the service's usual one.")] = "",
    model: Annotated[str, Option("The model's id. For `local`, as `model use` takes it.")] = "",
    key: Annotated[str, Option("A file that holds the key, or - to paste it.", reads=True)] = "",
    api: Annotated[
        str, Option("chat, responses or anthropic. By default it follows the host.")
    ] = "",
    no_tools: Annotated[bool, Option("Accept a model that cannot call tools.")] = False,
    list_: Annotated[bool, Option("Only list the services, or one's models.", ("--list",))] = False,
) -> dict[str, Any]:
    """Choose the model, try one tool call, and save the choice if that works.

    SERVICE is openai, anthropic, gemini, openrouter, deepseek, ollama, lmstudio, other, claude,
    codex, grok, pi or local. In a terminal, whatever is missing is asked for.
    """
    from duoduo.sessions.connecting import Choice, Connecting, service_names

    if list_ and not service and not url:
        return {"services": service_names(), "text": "\n".join(service_names())}
    choice = Choice(service, url, model, key, api, tools=not no_tools)
    connecting = Connecting(context.core.runner, context.core.builder, choice, context.progress)
    if list_:
        models = await connecting.models()
        return {"models": models, "text": "\n".join(models)}
    return {"text": await connecting.connect()}


@operation("model list", show=_TABLE)
def list_models(context: Context) -> list[dict[str, Any]]:
    """List the models that can run on this machine with no account."""
    from duoduo.backends.builtin import catalogue
    from duoduo.store import keys

    store = context.core.store
    chosen = catalogue.find(store.config.host()[keys.LOCAL_MODEL] or catalogue.STARTER).name
    serving = "" if store.environment.get("ALADUO_BASE_URL") else chosen
    names = dict.fromkeys([*catalogue.entries(), *catalogue.downloaded(context.home), chosen])
    return [_row(context, catalogue.find(name), name == serving) for name in names]


@operation("model pull", "caller")
def pull(context: Context, name: str) -> dict[str, Any]:
    """Download a model. An interrupted download resumes."""
    from duoduo.backends.builtin import download

    entry = download.resolve(name)
    path = download.pull(entry, context.home, context.progress)
    return {"name": entry.name, "path": str(path), "text": f"{entry.label} is ready."}


@operation("model use", "caller")
def use(context: Context, name: str) -> dict[str, Any]:
    """Make a model the local one, downloading it first if need be.

    NAME is from `model list`, or a GGUF file, or OWNER/REPOSITORY on the Hugging Face hub with an
    optional :QUANTISATION or /FILE.
    """
    from duoduo.backends.builtin import catalogue, proofs
    from duoduo.operations import dispatch, registry

    entry = catalogue.find(pull(context, name)["name"])
    proofs.forget(entry, context.home)
    arguments = {"words": ["set", f"builtin.local_model={entry.name}"], "global_": True}
    dispatch.run(context.home, registry.find("session config"), arguments, context.report)
    sentences = [f"{entry.label} is the local model."]
    if entry.capable:
        sentences.append("Its first use tries whether it can call tools.")
    if Environment(context.home.env_file).get("ALADUO_BASE_URL"):
        sentences.append("It serves once ALADUO_BASE_URL is unset.")
    return {"text": " ".join(sentences)}


@operation("model check", show=lambda checks: "\n".join(each["text"] for each in checks))
async def check(context: Context) -> list[dict[str, Any]]:
    """Check that the model answers, that our prompt fits, and whether it can call tools."""
    from duoduo.sessions.probe import probe

    checks = probe(context.core.runner, context.core.builder)
    return [{"ok": each.ok, "text": each.text} async for each in checks]


def is_chosen(home: Home, environment: Environment) -> bool:
    """Whether the owner has said which model to use."""
    from duoduo.store import descriptors

    try:
        values = descriptors.load(home.kernel / "config" / "global.md").values
    except Refusal:  # The conversation names the broken file.
        return True
    if environment.get("ALADUO_BASE_URL"):
        return True
    is_named = "builtin.local_model" in values or "builtin.model" in values
    return is_named or values.get("runtime", "builtin") != "builtin"


def _row(context: Context, entry: "LocalModel", in_use: bool) -> dict[str, Any]:
    from duoduo.backends.builtin import proofs

    proof = proofs.stored(entry, context.home)
    expected = entry.capable if entry.is_listed else None
    return {
        "name": entry.name,
        "download_mb": entry.download_mb or None,
        "memory_gb": entry.memory_gb or None,
        "tokens_a_second": entry.speed or None,
        "capable": proof.calls_tools if proof else expected,
        "downloaded": entry.path(context.home).exists(),
        "in_use": in_use,
    }
