"""A page's own question, which shows as the controls `ok`, `cancel` and `answer`."""

from playwright.async_api import Dialog

from duoduo.computer import off_limits, sensitive
from duoduo.computer.browser.scene import Scene
from duoduo.computer.outline import clipped
from duoduo.computer.steps import Action, Result, Weight
from duoduo.refusal import Refusal


async def answer(scene: Scene, dialog: Dialog) -> Result:
    step = scene.step
    match step.action, step.ref:
        case Action.CLICK, "cancel":
            await _ask(scene, dialog, "Cancel", Weight.ACT)
            await dialog.dismiss()
        case Action.CLICK, "ok":
            await _ask(scene, dialog, "OK", Weight.SENSITIVE)
            await dialog.accept(dialog.default_value)
        case Action.TYPE, "answer":
            if sensitive.names_a_secret(dialog.message):
                raise off_limits.handed_over("That", "a question for a password or a card")
            await _ask(scene, dialog, clipped(step.text or "", 4000), Weight.SENSITIVE)
            await dialog.accept(step.text or "")
        case _:
            lines = ["Answer the dialog first:", *scene.dialog_lines()]
            raise Refusal("dialog_open", "\n".join(lines))
    return await scene.report()


async def _ask(scene: Scene, dialog: Dialog, choice: str, weight: Weight) -> None:
    scene.done = f"Answer {choice} to {clipped(dialog.message, 1000)} on {scene.site}"
    await scene.owner.ask(weight, scene.site, scene.done)
    scene.begin_action()
    scene.tab.dialog = None
