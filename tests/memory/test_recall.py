import json

import psutil
import pytest
from tests.partitions import playing, role

from duoduo.refusal import Refusal

TURNS = [
    ("2023-05-08T10:00:00Z", "owner", "Where did you go last weekend?"),
    ("2023-05-08T10:01:00Z", "Anna", "Up to the glacier, with my brother's dog."),
    ("2023-05-08T10:02:00Z", "owner", "明天在北京开会，请用uv安装，别忘了猫。"),
    *[("2023-06-01T10:00:00Z", "Ben", f"Filler line number {n}.") for n in range(8)],
    ("2023-08-09T10:00:00Z", "Ben", "We painted the fence."),
    *[("2023-08-20T10:00:00Z", "Ben", f"Other filler {n}.") for n in range(8)],
    ("2023-10-09T10:00:00Z", "Ben", "We painted the shed."),
]


@pytest.fixture
def transcript(tmp_path):
    rows = [
        {"conversation": "c", "ts": ts, "speaker": who, "text": text, "ref": str(n)}
        for n, (ts, who, text) in enumerate(TURNS)
    ]
    path = tmp_path / "transcript.jsonl"
    path.write_bytes(
        b"\xef\xbb\xbf"
        + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode()
    )
    return str(path)


async def refs(duo, query, k=1):
    return [hit["ref"] for hit in await duo.op("recall", query=query, k=k)]


async def test_recall_uses_stems_neighbours_dates_and_chinese(duo, transcript):
    await duo.op("import transcript", file=transcript)
    assert await refs(duo, "brothers' dogs") == ["1"]
    assert "1" in await refs(duo, "weekend", 2)
    assert await refs(duo, "What was painted in August?") == ["11"]
    assert await refs(duo, "painting in October") == ["20"]
    for query in ("北京", "猫", "uv", "开会"):
        assert await refs(duo, query) == ["2"]
    assert await refs(duo, '" OR * NEAR( -zebra:') == await refs(duo, "") == []


async def test_the_index_is_incremental_and_rebuildable(duo, transcript):
    await duo.op("import transcript", file=transcript)
    await duo.say("The zebra escaped. " + "Padding goes here. " * 500 + "The okapi stayed.")
    assert "okapi" in (await duo.op("recall", query="okapi"))[0]["text"]
    expected = await duo.op("recall", query="glacier zebra")
    (duo.home.var / "cache" / "recall.db").write_bytes(b"garbage" * 1000)
    assert await duo.op("recall", query="glacier zebra") == expected


async def test_importing_twice_adds_nothing_and_answers_nothing(duo, model, transcript):
    first, second = [await duo.op("import transcript", file=transcript) for _ in range(2)]
    assert first["added"] == len(TURNS)
    assert second["added"] == 0
    assert "tokens" in first["text"]
    assert [event.origin for event in duo.events("channel.message")[:2]] == [
        "owner",
        "guest",
    ]
    assert not model.requests


async def test_a_costly_backlog_waits_for_the_owners_word(duo, model, transcript):
    duo.configure({"caps.background.tokens": 100})
    model.script = playing()
    assert "--distil" in (await duo.op("import transcript", file=transcript))["text"]
    await duo.drain()
    assert not model.requests
    await duo.op("import transcript", file=transcript, distil=True)
    await duo.drain()
    assert [role(request) for request in model.requests] == ["distiller"]


async def test_old_history_does_not_overrule_a_newer_statement(duo, model, tmp_path):
    await duo.say("Remember that my code is 2.")
    row = {
        "conversation": "c",
        "ts": "2020-01-01",
        "speaker": "Owner",
        "text": "Remember that my code is 1.",
    }
    (tmp_path / "t").write_text(json.dumps(row))
    model.script = playing()
    await duo.op("import transcript", file=str(tmp_path / "t"))
    await duo.drain()
    assert duo.board() == ["my code is 2."]


@pytest.mark.parametrize(
    "line",
    [
        "{",
        "[]",
        '{"text": "x"}',
        '{"conversation": 1, "ts": "01/02/2024", "speaker": "a", "text": "x"}',
    ],
)
async def test_a_bad_line_is_named_and_nothing_is_imported(duo, tmp_path, transcript, line):
    path = tmp_path / "transcript.jsonl"
    path.write_bytes(path.read_bytes() + f"\n{line}".encode())
    with pytest.raises(Refusal, match=f"line {2 * len(TURNS)}"):
        await duo.op("import transcript", file=transcript)
    assert not duo.events("channel.message")


@pytest.mark.parametrize(
    ("peer", "name", "content"),
    [
        ("openclaw", "workspace/MEMORY.md", "# Memory\n\n- Likes **tea**\n- Lives in\n  Oslo\n"),
        ("hermes", "memories/USER.md", "Likes tea\n§\nLives in Oslo"),
        (
            "nanobot",
            "workspace/memory/MEMORY.md",
            "## User\n\n(Important facts)\n\nLikes tea\n\nLives in Oslo\n",
        ),
    ],
)
async def test_a_peers_memory_arrives_as_its_claims(duo, model, tmp_path, peer, name, content):
    path = tmp_path / peer / name
    path.parent.mkdir(parents=True)
    path.write_text(content)
    model.script = playing()
    for _ in range(2):
        await duo.op(f"import {peer}", path=str(tmp_path / peer))
        await duo.drain()
    assert duo.board() == [
        f'Unconfirmed, from {peer} (assistant): "{text}"' for text in ("Likes tea", "Lives in Oslo")
    ]


@pytest.mark.heavy
async def test_a_passage_is_found_by_its_meaning(duo, transcript):
    await duo.op("import transcript", file=transcript)
    assert await refs(duo, "mountain trip with a puppy") == []
    duo.configure({"recall.embeddings": True})
    assert await refs(duo, "mountain trip with a puppy") == ["1"]


@pytest.mark.heavy
async def test_lines_come_by_meaning_from_a_child_that_starts_late_and_ends_idle(duo, model):
    def children():
        running = psutil.Process().children()
        return [child for child in running if "meaning_process" in " ".join(child.cmdline())]

    duo.configure({"recall.embeddings": True, "board.lines": 1})
    await duo.say("/remember I get seasick on boats.")
    await duo.say("Is a cruise a good holiday?", "stdio:first")
    assert children() == []
    await duo.say("/remember My cat is Miso.")
    await duo.say("Hi there! Thanks.", "stdio:first")
    assert children() == []
    await duo.say("Is a cruise a good holiday?", "stdio:second")
    assert "seasick" in model.requests[-1].user
    (child,) = children()
    await duo.clock.advance(301)
    await duo.until(lambda: not child.is_running())
    await duo.say("Is a cruise a good holiday?", "stdio:third")
    assert "seasick" in model.requests[-1].user
    await duo.say("/remember I cannot swim.")
    await duo.say("Which food suits a kitten?", "stdio:third")
    assert "Miso" in model.requests[-1].user


@pytest.mark.heavy
async def test_the_multilingual_model_crosses_languages(duo, transcript):
    duo.configure({"recall.embeddings": True, "recall.model": "multilingual"})
    await duo.op("import transcript", file=transcript)
    assert set(await refs(duo, "Wir haben den Zaun gestrichen", 2)) == {"11", "20"}


async def test_without_its_model_recall_goes_by_words_and_says_so(duo, transcript):
    await duo.restart(HF_HUB_OFFLINE="1")
    duo.configure({"recall.embeddings": True})
    await duo.op("import transcript", file=transcript)
    assert await refs(duo, "glacier") == ["1"]
    assert any("words only" in problem for problem in await duo.problems())
