"""Reminders, and routines: work that runs on a schedule."""

from datetime import datetime, tzinfo
from pathlib import Path
from typing import Annotated, Any

from duoduo.operations import layout, registry
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Refusal


def _show(job: dict[str, Any]) -> str:
    given = [pair for pair in job.items() if pair[0] != "mission" and pair[1] not in (None, "")]
    if not job["reminder"]:
        given.remove(("reminder", False))
    text = layout.pairs(given)
    if job["needs"] and not job["granted"]:
        text += f"\nIts needs are not granted. `duoduo job grant {job['name']}` grants them."
    return f"{text}\n\n{job['mission']}".strip()


_TABLE = layout.table(
    "name", "schedule", "next_run", "status", "detail", empty="There are no jobs."
)


@operation("job list", show=_TABLE)
def list_jobs(context: Context) -> list[dict[str, Any]]:
    """List the routines, each with its next run and its last status."""
    found, broken = context.core.routines.load()
    rows = {}
    for job, state in found:
        rows[job.name] = registry.as_json(context.core.scheduler.describe(job, state))
    for name, cause in broken.items():
        rows.setdefault(name, {}).update(name=name, status="broken", detail=cause)
    return list(rows.values())


@operation("job show", show=_show)
def show(context: Context, name: str) -> dict[str, Any]:
    """Show one routine."""
    return registry.as_json(context.core.scheduler.describe(*context.core.routines.find(name)))


@operation("job add", show=_show)
def add(
    context: Context,
    name: str,
    *,
    schedule: Annotated[
        str, Option('Such as "weekdays 9am", "@every 2h30m", "@in 20m" or "0 9 * * 1-5".')
    ] = "",
    message: Annotated[str, Option("The mission.", ("-m", "--message"))] = "",
    say: Annotated[str, Option("Fixed words in place of a mission: a reminder.")] = "",
    tz: Annotated[str, Option("An IANA time zone; by default this machine's.")] = "",
    to: Annotated[
        str, Option("The conversation that gets the results; by default where you last wrote.")
    ] = "",
    runtime: Annotated[str, Option("The runtime, if not the default.")] = "",
    model: Annotated[str, Option("The model, if not the default.")] = "",
    workspace: Annotated[Path | None, Option("The folder that it works in.")] = None,
    needs: Annotated[
        str, Option("Hosts and tools that it may use without asking, separated by commas.")
    ] = "",
    expires: Annotated[str, Option("The last day on which it runs.")] = "",
    task: Annotated[str, Option("An invoke task of the kernel to run in place of a model.")] = "",
    when: Annotated[str, Option("What to watch: a task, files, `mail` or `calendar`.")] = "",
) -> dict[str, Any]:
    """Add a routine or a reminder. This writes kernel/jobs/NAME.md, as you can by hand."""
    from duoduo.jobs.job import JobSettings
    from duoduo.store import keys
    from duoduo.tools import folders

    settings = JobSettings(
        schedule=schedule,
        timezone=tz,
        to=to,
        runtime=keys.RUNTIME.read(runtime) if runtime else None,
        model=model or None,
        expires=expires,
        workspace=str(folders.check(workspace, context.home)) if workspace else "",
        task=task,
        when=when or None,
        needs=[need.strip() for need in needs.split(",") if need.strip()] or None,
    )
    if say and (message or task or when):
        raise Refusal("bad_job", "A reminder only says its words. Leave out -m, --task and --when.")
    if say:
        job = context.core.scheduler.reminders.draft_named(name, say, settings)
    else:
        job, _ = context.core.routines.draft(name, settings, message)
    context.core.routines.write(job)
    context.core.scheduler.poll()
    return show(context, name)


@operation("job remind")
def remind(
    context: Context,
    schedule: str,
    text: str,
    *,
    name: Annotated[str, Option("Its name; by default its first words.")] = "",
    tz: Annotated[str, Option("An IANA time zone; by default this machine's.")] = "",
    to: Annotated[str, Option("The conversation; by default wherever you are.")] = "",
) -> dict[str, Any]:
    """Set a reminder, such as `"5pm tomorrow" "Call the dentist"`. It uses no model."""
    from duoduo.jobs.job import JobSettings

    scheduler = context.core.scheduler
    job = scheduler.reminders.draft(text, JobSettings(schedule=schedule, timezone=tz, to=to), name)
    return {"name": job.name, "text": scheduler.remind(job)}


@operation("job snooze")
def snooze(context: Context, name: str, until: str = "") -> dict[str, Any]:
    """Put a reminder off for 10 minutes, for another time such as `1h`, or until `tomorrow 9am`."""
    return {"text": context.core.scheduler.snooze(name, until)}


@operation("job keep")
def keep(context: Context, name: str) -> dict[str, Any]:
    """Take a routine's expiry away, so that it runs until you stop it."""
    return {"text": context.core.scheduler.keep(name)}


@operation("job next", show="\n".join)
def next_runs(
    context: Context,
    name: str,
    *,
    after: Annotated[str, Option("An ISO time to start from, and to count an interval from.")] = "",
    count: Annotated[int, Option("How many.", ("-n",))] = 5,
) -> list[str]:
    """List the times at which a routine's schedule comes due."""
    if not 1 <= count <= 10_000:
        raise Refusal("bad_value", "Ask for 1 to 10,000 times.")
    job, state = context.core.routines.find(name)
    schedule = context.core.routines.schedule(job, state)
    start = _instant(after, schedule.zone) if after else context.core.store.clock.time()
    anchor = start if after else state.anchor
    times: list[str] = []
    is_snoozed = not after and state.snoozed > start
    due = state.snoozed if is_snoozed else schedule.after(start, anchor)
    while due is not None and len(times) < count:
        times.append(schedule.local(due))
        due = schedule.after(due, anchor)
    return times


def _instant(written: str, zone: tzinfo) -> float:
    try:
        moment = datetime.fromisoformat(written)
    except ValueError:
        cause = "Give --after as an ISO time, such as 2027-01-05T09:00+01:00."
        raise Refusal("bad_value", cause) from None
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


@operation("job run", "daemon", failed=lambda result: result["failed"])
async def run(context: Context, name: str) -> dict[str, Any]:
    """Run a routine now and wait for it. Its schedule is not affected."""
    from duoduo.events import Failed, Reply

    core = context.core
    job = core.routines.find(name)[0]
    core.scheduler.run_now(job)
    state = await core.scheduler.finished(job.name)
    if job.is_reminder:
        return {"status": state.status, "failed": False, "text": job.mission}
    answer = next(core.store.mailboxes.backwards(job.session, Reply, Failed))
    return {
        "status": state.status,
        "failed": isinstance(answer.body, Failed),
        "text": answer.text or "It had nothing to say.",
    }


@operation("job pause", show=lambda job: f"Paused {job['name']}.")
def pause(context: Context, name: str) -> dict[str, Any]:
    """Stop a routine from running, and keep its file."""
    context.core.routines.set_enabled(context.core.routines.find(name)[0], False)
    return show(context, name)


@operation(
    "job resume",
    show=lambda job: f"Resumed {job['name']}; its next run is {job['next_run'] or 'never'}.",
)
def resume(context: Context, name: str) -> dict[str, Any]:
    """Let a paused routine run again, from its next time on."""
    context.core.routines.set_enabled(context.core.routines.find(name)[0], True)
    context.core.scheduler.poll()
    return show(context, name)


@operation("job remove")
def remove(context: Context, name: str) -> dict[str, Any]:
    """Delete a routine's file. Git keeps its history."""
    context.core.routines.remove(name)
    return {"text": f"Removed {name}."}


@operation("job grant")
def grant(context: Context, name: str) -> dict[str, Any]:
    """Let a routine use its `needs` without asking, until its file changes."""
    job = context.core.routines.grant(name)
    return {
        "text": f"{job.name} may now use: {', '.join(job.settings.needs or ()) or 'nothing more'}."
    }


@operation(
    "job tasks",
    show=layout.table("name", "status", "to", "mission", empty="There are no background tasks."),
)
def tasks(context: Context) -> list[dict[str, Any]]:
    """List the background tasks that conversations have started."""
    return [registry.as_json(task) for task in context.core.scheduler.tasks()]


@operation("job cancel", "daemon")
async def cancel(context: Context, name: str) -> dict[str, Any]:
    """Stop a background task, or a routine's current run."""
    return {"text": await context.core.scheduler.cancel(name)}
