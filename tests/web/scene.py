"""A home with a few weeks of ordinary use, for the page's tests and its picture in the README."""

import random
from dataclasses import replace

from tests.partitions import edit, gradient, gradients, playing

from duoduo.testing.script import Say, call

WEB = "web:main"
TRIP = """Three trains fit. I would take the **09:38**: it is direct, and an aisle seat is free.

| Leaves | Arrives | Changes | Fare |
|---|---|---|--:|
| 07:12 | 11:40 | 1 | €49 |
| 09:38 | 13:31 | direct | €62 |
| 11:05 | 15:52 | 2 | €38 |"""
RENAMING = """This names each scan after the day on which it was made:

```python
from datetime import date
from pathlib import Path

for scan in Path("scans").glob("*.pdf"):
    day = date.fromtimestamp(scan.stat().st_mtime)
    scan.rename(scan.with_stem(f"{day} {scan.stem}"))  # 2027-01-04 invoice.pdf
```

- Run it **once**, or each name gets a second date.
- `with_stem` needs Python 3.9 or later: https://docs.python.org/3/library/pathlib.html"""


def priced(text):
    usage = {
        "prompt_tokens": 5200,
        "completion_tokens": 180,
        "prompt_tokens_details": {"cached_tokens": 4100},
    }
    return Say(text, model="gpt-4o", usage=usage)


def spent(chance):
    return {"prompt_tokens": chance.randint(20_000, 60_000), "completion_tokens": 2000}


def billed(script, name, usage):
    return lambda request: replace(script(request), model=name, usage=usage)


async def lived_in(duo):
    model, chance = duo.model, random.Random(9)
    duo.clock.jump(-20 * 86_400)
    for text in (
        "I take an aisle seat on trains.",
        "my locker code is 4417.",
        "the boiler is serviced each May.",
    ):
        await duo.say(f"Remember that {text}", "stdio:desk")
    said = [
        await duo.send(text, "stdio:desk")
        for text in ("No, use grams, not cups.", "The allotment is plot 14, by the gate.")
    ]
    await duo.answer(said[-1])
    planner = {"name": "planner", "client": "planner", "label": "Planner", "address": ""}
    await duo.op("external connect", digest="planner", scopes=["experience:write"], **planner)
    await duo.op(
        "external record", digest="planner", text="The garden plan is due on 1 March.", id="1"
    )
    proposals = [
        gradient(said[0], "use grams, not cups", "In recipes, give weights in grams."),
        gradient(said[1], "The allotment is plot 14, by the gate.", about="allotment"),
        gradient(duo.events("experience.recorded")[0].id, "The garden plan is due on 1 March."),
    ]

    def weave(request):
        recipes, plot, plan = gradients(request)
        return [
            edit("add", [recipes]),
            edit("add", [plot], path="entities/allotment.md"),
            edit("add", [plan]),
        ]

    model.script = playing(distiller=lambda request: proposals, weaver=weave)
    await duo.drain()
    for _ in range(20):
        duo.clock.jump(86_400)
        for _ in range(chance.randint(1, 3)):
            await duo.say(
                chance.choice(
                    [
                        "Which trains run today?",
                        "Any recipes with leeks?",
                        "My locker code?",
                        "Hello",
                    ]
                ),
                "stdio:desk",
            )
        model.will(Say("ok", model="gpt-4o", usage=spent(chance)))
        await duo.say("Hello", "stdio:desk")
        model.script = billed(playing(), "gpt-4o-mini", spent(chance))
        await duo.drain()
        model.script = playing()
    (duo.home.workspace / "trains.csv").write_text(
        "07:12,11:40,1,49\n09:38,13:31,0,62\n11:05,15:52,2,38\n"
    )
    (duo.home.workspace / "garden").mkdir()
    await duo.op(
        "job add",
        name="morning-brief",
        schedule="weekdays 8:30",
        tz="UTC",
        message="Tell me the weather and today's appointments.",
    )
    await duo.op(
        "job add",
        name="bins",
        schedule="wednesday 7pm",
        tz="UTC",
        message="Remind me to put the bins out.",
    )
    await duo.op("job run", name="bins")
    await duo.op("job pause", name="morning-brief")
    model.will(call("Recall", query="train seat"), call("Read", path="trains.csv"), priced(TRIP))
    await duo.say("Which of the trains in trains.csv should I take on Friday?", WEB)
    await duo.op("settings accept")


async def more_conversations(duo):
    """Several on the page, one of them unread, and a last word in the main one."""
    for name, question, answer in (
        (
            "leeks",
            "What can I cook with leeks tonight?",
            "A leek and potato soup takes an hour.",
        ),
        ("scan", "Write a script that puts the date in each scan's name", RENAMING),
        ("letter", "Draft a note to the landlord about the boiler", "Here is a short, polite one."),
    ):
        duo.clock.jump(1500)
        duo.model.will(priced(answer))
        await duo.say(question, f"web:{name}")
    for key in ("web:leeks", "web:scan", "stdio:desk"):
        await duo.op("conversation read", key=key, through=duo.events()[-1].seq)
    await duo.op("session alias", target=WEB, name="Friday's train")
    await duo.op("session alias", target="stdio:desk", name="Desk")
    duo.model.will(priced("Good choice. The **09:38** is due in at 13:31, in time for lunch."))
    await duo.say("I will take that one.", WEB)
