import os
import random
import threading
from dataclasses import replace

import pytest
from tests.harness import MAIN
from tests.partitions import ack, add_all, edit, gradient, gradients, playing, role, sources

from duoduo.memory import statements, words
from duoduo.testing.script import Say, call


def board_file(duo):
    return duo.home.kernel / "memory" / "CLAUDE.md"


async def test_a_statement_is_saved_at_once_with_its_evidence(duo, model):
    model.will(replace(call("Skip"), hold=threading.Event()))
    await duo.send("a long task")
    await duo.until(lambda: model.requests)
    message = await duo.send("Remember that my locker code is 4417.")
    assert (await duo.until(lambda: duo.events("agent.notice")))[
        0
    ].text == "Saved to memory: my locker code is 4417."
    assert message in duo.git("log", "-1")
    assert "4417" in duo.git("show", "HEAD:memory/CLAUDE.md")
    await duo.say("What is my locker code?", "stdio:other")
    assert "4417" in model.requests[-1].system
    assert "4417" in model.requests[-1].user
    trace = await duo.op("memory why", text_or_id=["locker"])
    assert trace["events"] == [message]
    assert trace["standing"] == "stated"
    assert len(trace["commits"]) == 1
    assert message in (await duo.say("/why", "stdio:other")).text


async def test_saying_it_again_adds_nothing_and_a_newer_value_wins(duo):
    for text in (
        "Remember that my code is 1.",
        "remember my code is 1",
        "记住：我的工号是8812",
        "Remember my code is 2.",
    ):
        await duo.say(text)
    await duo.drain()
    assert duo.board() == ["my code is 2.", "我的工号是8812"]
    assert "replaces" in duo.events("agent.notice")[-1].text


async def test_a_typed_line_is_valid_however_the_file_is_saved(duo, model):
    board_file(duo).write_bytes(
        "\ufeff# Mine\r\n\r\n* Call me Sam\r\nNo bullet here\r\n<!-- a\r\ncomment -->\r\n".encode()
    )
    await duo.say("hi")
    assert "- Call me Sam\n- No bullet here" in model.requests[-1].system
    duo.model.script = playing()
    await duo.drain()
    assert board_file(duo).read_bytes().count(b"-->\r\n") == 3
    assert duo.git("status", "--porcelain") == ""
    assert (await duo.op("memory why", text_or_id=["Sam"]))["standing"] == "stated"


@pytest.mark.parametrize("how", ["delete", "revert", "forget"])
async def test_a_removed_line_stays_gone(duo, model, how):
    message = await duo.send("I take my tea without sugar.")
    await duo.answer(message)
    propose = playing(
        distiller=lambda request: [gradient(message, "tea without sugar", "Tea: no sugar.")],
        weaver=add_all,
    )
    model.script = propose
    await duo.drain()
    (line,) = duo.lines()
    if how == "delete":
        board_file(duo).write_text("# The board\n")
    elif how == "revert":
        duo.git("revert", "--no-edit", "HEAD")
    else:
        await duo.op("memory forget", line=line.id)
        assert await duo.op("recall", query="tea sugar") == []
    await duo.restart()
    await duo.say("something else")
    model.script = playing(
        distiller=lambda request: [gradient(message, "I take my tea", "Unsweetened tea.")],
        weaver=add_all,
    )
    await duo.drain()
    assert duo.board() == []
    assert "retracted_source" in duo.events("agent.tool_result")[-3].text
    await duo.say("Remember that I take my tea without sugar.")
    assert len(duo.board()) == 1


async def test_reverting_a_rewrite_brings_back_the_old_line_with_its_evidence(duo):
    first = await duo.send("Remember that my code is 1.")
    await duo.answer(first)
    await duo.say("Remember that my code is 2.")
    duo.git("revert", "--no-edit", "HEAD")
    duo.model.script = playing()
    await duo.drain()
    assert duo.board() == ["my code is 1."]
    assert (await duo.op("memory why", text_or_id=["code"]))["events"] == [first]


async def test_an_edit_made_during_a_weave_survives(duo, model):
    await duo.say("Remember that I drink tea.")
    message = await duo.send("These days I drink coffee, and I cycle to work.")
    await duo.answer(message)
    (line,) = duo.lines()

    def weave(request):
        board_file(duo).write_text(
            board_file(duo).read_text().replace("drink tea", "drink mate") + "- typed meanwhile\n"
        )
        wrong, new = gradients(request)
        return [edit("rewrite", [wrong], line=line.id, text="I drink coffee."), edit("add", [new])]

    proposals = [
        gradient(message, "I drink coffee", direction="wrong", line=line.id),
        gradient(message, "I cycle to work"),
    ]
    model.script = playing(distiller=lambda request: proposals, weaver=weave)
    await duo.drain()
    assert duo.board() == ["I drink mate.", "typed meanwhile", "I cycle to work"]


async def test_the_budget_refuses_a_model_and_shelves_a_stated_line(duo, model):
    duo.configure({"board.lines": 2})
    for fact in ("the attic key is under the mat", "my cat is Miso", "my car is blue"):
        await duo.say(f"Remember that {fact}.", "stdio:facts")
    assert duo.board() == ["my cat is Miso.", "my car is blue."]
    assert "shelf.md" in [hit["ref"] for hit in await duo.op("recall", query="attic key")]
    message = await duo.send("I cycle to work.")
    await duo.answer(message)
    before = board_file(duo).read_bytes()
    model.script = playing(
        distiller=lambda request: [gradient(message, "I cycle to work")], weaver=add_all
    )
    await duo.drain()
    assert board_file(duo).read_bytes() == before
    assert "over_budget" in duo.events("agent.tool_result")[-3].text


async def test_removals_are_capped_for_each_run(duo, model):
    for name in "abcde":
        await duo.say(f"/remember project {name * 3} is active")
    message = await duo.send("All those projects have ended.")
    await duo.answer(message)
    lines = [line.id for line in duo.lines()]
    model.script = playing(
        distiller=lambda request: [
            gradient(message, "projects have ended", direction="wrong", line=line) for line in lines
        ],
        weaver=lambda request: [edit("retire", gradients(request), line=line) for line in lines],
    )
    await duo.drain()
    assert len(duo.board()) == 2
    await duo.say("/undo")
    assert len(duo.board()) == 5


async def test_a_group_learns_for_itself_and_the_owner_teaches_both(duo, model):
    guest = await duo.admit("We meet on Tuesdays.", "room:a", "guest", sender="Anna")
    await duo.answer(guest)
    await duo.answer(await duo.admit("Remember that the van is red.", "room:a", "owner"))
    model.script = playing(
        distiller=lambda request: (
            [gradient(guest, "We meet on Tuesdays.")] if guest in sources(request) else []
        ),
        weaver=add_all,
    )
    await duo.drain()
    assert duo.board() == ["the van is red."]
    assert duo.board("room:a") == [
        "the van is red.",
        'Unconfirmed, from Anna (guest): "We meet on Tuesdays."',
    ]
    assert sum("Tuesdays" in each.text for each in model.requests if role(each) == "distiller") == 1
    claim = duo.lines("room:a")[1]
    assert (await duo.op("memory confirm", line=claim.id))["text"] == "We meet on Tuesdays."


async def test_without_a_model_candidates_need_repetition_or_confirmation(duo, model):
    duo.configure({"builtin.capable": False})
    for text in ("I prefer aisle seats.", "我不吃香菜。"):
        await duo.say(text)
    await duo.drain()
    assert duo.board() == []
    await duo.say("I prefer aisle seats")
    await duo.drain()
    (waiting,) = (await duo.op("memory report"))["candidates"]
    await duo.op("memory confirm", line=waiting["id"])
    assert duo.board() == ["I prefer aisle seats", "我不吃香菜。"]
    assert len(model.requests) == 3


async def test_activation_is_counted_in_days_of_work(duo, model):
    dossier = duo.home.kernel / "memory/entities/anna.md"
    dossier.parent.mkdir()
    dossier.write_text("- Anna likes tulips\n")
    board_file(duo).write_text(
        "- Anna is my sister [[entities/anna]]\n- The boiler is serviced in May\n"
    )
    await duo.op("memory check")
    duo.clock.jump(30 * 86_400)
    await duo.say("hello")
    duo.clock.jump(30 * 86_400)
    model.will(call("Read", path=str(dossier)))
    await duo.say("What shall I buy for Anna?")
    report = await duo.op("memory report")
    assert [(row["recalls"], row["reads"], row["idle_days"]) for row in report["lines"]] == [
        (1, 1, 0),
        (0, 0, 2),
    ]
    assert duo.events("agent.tool_result")[0].origin == "internal"


async def test_lints_name_each_gap_once_and_a_dry_run_posts_nothing(duo, model):
    entities = duo.home.kernel / "memory" / "entities"
    entities.mkdir()
    (entities / "anna.md").write_text("".join(f"- fact {n}\n" for n in range(61)))
    (entities / "anna-smith.md").write_text("- a fact\n")
    board_file(duo).write_text(
        "- see [[entities/nobody]]\n" + "".join(f"- line {n}\n" for n in range(60))
    )
    await duo.say("hello")
    before = len(duo.events()), board_file(duo).read_bytes()
    found = {gap["lint"] for gap in await duo.op("memory check", dry_run=True)}
    assert found == {
        "undistilled",
        "dead-link",
        "over-budget",
        "oversized",
        "orphan",
        "drift",
        "uncommitted",
    }
    assert not list(duo.home.kernel.rglob("*.pending"))
    assert (len(duo.events()), board_file(duo).read_bytes()) == before
    for _ in range(2):
        await duo.op("memory check")
        assert len(list(duo.home.kernel.rglob("*.pending"))) == 6
    model.script = playing()
    await duo.drain()
    assert len(duo.board()) == 60
    assert await duo.drain() == []


async def test_dossiers_lessons_and_grooves(duo, model):
    await duo.say("Remember that recipes should list ingredients first.")
    (line,) = duo.lines()
    (duo.home.workspace / "card").write_text("Anna works at the harbour.")
    model.will(call("Read", path="card"))
    said = [await duo.send("No, use grams, not cups.")]
    await duo.answer(said[0])
    for _ in range(3):
        said.append((await duo.say("Perfect, that layout works.")).payload["in_reply_to"][0])
    proposals = [
        gradient(duo.events("agent.tool_result")[0].id, "Anna works at the harbour.", about="Anna"),
        gradient(said[0], "No, use grams, not cups.", "In recipes, use grams."),
        *(
            gradient(event, "that layout works", "Ingredients first.", "helped", line=line.id)
            for event in said[1:]
        ),
    ]
    model.script = playing(
        distiller=lambda request: proposals,
        weaver=lambda request: [
            edit("add", [name], path="entities/anna.md") for name in gradients(request)[:1]
        ],
        tracker=lambda request: [
            edit("add", gradients(request)[:1], path="topics/lesson-recipes.md"),
            edit("add", gradients(request)[1:2], path="topics/groove-once.md"),
            edit("add", gradients(request)[1:], path="topics/groove-recipes.md"),
        ],
    )
    await duo.drain()
    pages = [each["page"] for each in await duo.op("memory pages")]
    assert {page: each.text for page in pages for each in duo.lines(page=page)} == {
        "entities/anna.md": 'Unconfirmed, from card (task): "Anna works at the harbour."',
        "topics/lesson-recipes.md": "In recipes, use grams.",
        "topics/groove-recipes.md": "Ingredients first.",
    }
    await duo.say("Give me two recipes", "stdio:new")
    assert "use grams" in model.requests[-1].user


@pytest.mark.timeout(400)
@pytest.mark.heavy
async def test_a_simulated_year_stays_within_budget_and_traceable(duo, model):
    chance = random.Random(5)
    things = [a + b for a in ("ba", "ko", "mi", "su", "te") for b in ("lan", "rop", "vik", "dun")]
    duo.configure({"board.lines": 12, "board.tokens": 200})

    def distil(request):
        return [
            gradient(event, text, f"Mind {text}")
            for event, text in sources(request).items()
            if "matters" in text
        ]

    model.script = playing(distiller=distil, weaver=add_all)
    for day in range(365):
        duo.clock.jump(86_400)
        thing = chance.choice(things)
        roll = chance.random()
        if roll < 0.5:
            texts = [
                f"Remember that my {thing} code is {day}.",
                f"{thing} matters on day {day}",
                f"my {thing} code?",
                "/undo",
            ]
            await duo.answer(await duo.admit(chance.choices(texts, [4, 2, 3, 1])[0], MAIN, "owner"))
        elif roll < 0.55 and duo.board():
            await duo.op("memory forget", line=chance.choice(duo.lines()).id)
        if day % 5 == 0:
            await duo.drain()
        assert len(duo.board()) <= 12
        assert words.tokens("".join(duo.board())) <= 200
    assert len(duo.lines() + duo.lines(page="shelf.md")) > 12
    for line in duo.lines():
        trace = await duo.op("memory why", text_or_id=[line.id])
        cited = [item for each in trace["gradients"] for item in each["evidence"]]
        assert trace["commits"]
        assert cited
        assert all(i["quote"] in duo.event(i["event"]).text for i in cited)


async def test_a_kill_in_mid_commit_does_not_block_git_and_the_owners_lock_is_respected(duo):
    lock = duo.home.kernel / ".git" / "index.lock"
    lock.touch()
    await duo.say("Remember that my code is 1.")
    assert duo.board()
    assert lock.exists()
    assert "Could not commit" in (await duo.op("daemon status"))["problems"][0]
    lock.with_name("duoduo-writing").touch()
    await duo.say("Remember that my cat is Miso.")
    assert duo.git("status", "--porcelain") == ""


async def test_an_ack_beside_a_refused_call_lets_the_model_mend_it(duo, model):
    await duo.say("Remember that I drink tea.")
    message = await duo.send("I drink coffee these days.")
    await duo.answer(message)
    (line,) = duo.lines()
    usual = playing(
        distiller=lambda request: [
            gradient(message, "I drink coffee these days.", None, "wrong", line=line.id)
        ]
    )

    def script(request):
        if role(request) != "weaver":
            return usual(request)
        return Say(
            calls=[
                edit("rewrite", gradients(request), line=line.id if request.after_tool else "?"),
                ack(request),
            ]
        )

    model.script = script
    await duo.drain()
    assert duo.board() == ["I drink coffee these days."]


async def test_repeats_are_found_without_comparing_every_pair(duo):
    duo.configure({"builtin.capable": False})
    duo.configure({"enabled": False}, "subconscious/intuition-weaver/CLAUDE.md")
    chance = random.Random(10)
    things = ["red", "old", "soft", "cheap", "local", "wool", "socks", "hats", "tea"]
    for _ in range(60):
        liked = [thing for thing in things if chance.random() < 0.6]
        await duo.admit(f"I prefer {' '.join(liked)}.", MAIN, "owner", passive=True)
    await duo.drain()
    waiting = sorted(duo.gradients(), key=lambda each: duo.event(each["evidence"][0]["event"]).seq)
    expected = {
        each["id"]
        for index, each in enumerate(waiting)
        if any(statements.repeats(earlier["text"], each["text"]) for earlier in waiting[:index])
    }
    duo.configure({"enabled": True}, "subconscious/intuition-weaver/CLAUDE.md")
    await duo.drain()
    seen = [each for each in duo.events("memory.settled") if each.payload["by"] == "weaver"]
    assert {item for each in seen for item in each.payload["items"]} == expected
    assert 0 < len(expected) < len(waiting)


async def test_a_save_that_was_written_before_a_new_line_does_not_delete_it(duo):
    await duo.say("/remember I cycle")
    board = duo.memory_folder() / "CLAUDE.md"
    draft = duo.home.root / "draft"
    draft.write_text(board.read_text() + "- I swim\n")
    await duo.say("/remember I row")
    just_before = board.stat().st_mtime - 0.01
    os.utime(draft, (just_before, just_before))
    draft.replace(board)
    await duo.op("memory report")
    assert duo.board() == ["I cycle", "I swim", "I row"]
