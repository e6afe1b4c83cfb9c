"""The rules: which of a child's questions go to the owner, and which need no answer."""

from collections.abc import Callable
from urllib.parse import urlsplit

from duoduo.computer.steps import Question, Weight
from duoduo.model_message import Image
from duoduo.refusal import Refusal
from duoduo.tool import Ask, Permissions


def rule_for(tool: str, subject: str) -> str:
    """What "always allow" grants: looking at one site or app, and its ordinary steps."""
    return f"{tool} in {subject}"


def ask_for(
    tool: str,
    question: Question,
    permissions: Permissions,
    may_look: bool,
    is_known: Callable[[str], bool],
) -> Ask | None:
    """`may_look` says that the owner has let this conversation see the site or app."""
    picture = Image.of("image/jpeg", question.picture) if question.picture else None
    ordinary = Ask(question.summary, rule_for(tool, question.subject), (tool,), picture)
    acts_unasked = permissions.before_acting == "act"
    if question.url and not is_known(question.url):
        return Ask(question.summary, needs=(urlsplit(question.url).hostname or question.url,))
    if question.weight == Weight.LOOK:
        return None if acts_unasked or may_look else ordinary
    if permissions.before_acting == "hand_off":
        cause = "The owner takes such steps by hand. Nothing was done; give them this one:"
        raise Refusal("handed_off", f"{cause}\n{question.summary}")
    if question.weight == Weight.SENSITIVE:
        return Ask(question.summary, picture=picture)
    return None if acts_unasked else ordinary
