"""The pure parts: paging, changes, keys, labels and the values of a request."""

import json
import random
import re
from urllib.parse import urlencode

import pytest

from duoduo.computer import off_limits, outline, sensitive
from duoduo.computer.browser import payloads
from duoduo.computer.outline import Outline, Row, Viewer
from duoduo.refusal import Refusal


def some_rows(chance, count):
    rows = []
    for _ in range(count):
        number = chance.getrandbits(40)
        words = " ".join(f"w{number}" for _ in range(chance.choice([1, 3, 200])))
        is_control = chance.random() < 0.4
        rows.append(
            Row(role="button", name=words[:80], ref=f"e{number}") if is_control else Row(name=words)
        )
    return rows


@pytest.mark.parametrize("seed", range(10))
def test_paging_gives_every_line_once(seed):
    page = Outline(some_rows(random.Random(seed), 300))
    read = []
    line = 1
    while line > 1 or not read:
        *shown, footer = Viewer().look(page, line)
        assert len("\n".join(shown)) <= outline.LOOK_CHARS
        read += shown
        line = int(re.search(r"line=(\d+)", footer)[1])
    assert read == page.lines


@pytest.mark.parametrize("seed", range(30))
def test_a_change_names_every_new_line_and_little_else(seed):
    chance = random.Random(seed)
    rows = some_rows(chance, 200)
    viewer = Viewer()
    viewer.look(Outline(rows))
    added = [Row(name=f"new {number}") for number in range(chance.randint(1, 5))]
    for row in added:
        rows.insert(chance.randrange(len(rows)), row)
    told = viewer.update(Outline(rows))
    assert {line for line in told if line.startswith("+")} == {f"+ {row.name}" for row in added}
    assert len(told) <= 2 * len(added)
    assert viewer.update(Outline(rows)) == ["Nothing changed."]


@pytest.mark.parametrize(
    "label",
    ["Send", "PAY NOW", "payNow", "De\u200blete", "Ｓｕｂｍｉｔ", "Löschen", "立即支付", "Sign-in"],
)
def test_sensitive_labels(label):
    assert sensitive.has_word(label)


@pytest.mark.parametrize("label", ["Next", "Sender", "Payload", "Postgres", "7"])
def test_ordinary_labels(label):
    assert not sensitive.has_word(label, "desktop")


@pytest.mark.parametrize(
    "key", ["enter", "Return", "Del", "Backspace", "ctrl+Q", "Alt+F4", "cmd + w", "Shift+Insert"]
)
def test_sensitive_keys(key):
    assert sensitive.chord(key).is_sensitive(in_field=True)


@pytest.mark.parametrize(
    "key", ["", "\n", "Enter Enter", "Tab*1000", "Control+", "Hyper+a", "KP_Enter"]
)
def test_what_is_no_key_is_refused(key):
    with pytest.raises(Refusal, match="bad_key"):
        sensitive.chord(key)


@pytest.mark.parametrize("seed", range(20))
def test_every_value_of_a_request_is_found(seed):
    chance = random.Random(seed)
    letters = 'ab &=+%"\n中😀{'
    sent = {f"f{n}": "x" + "".join(chance.choices(letters, k=8)) for n in range(4)}
    for body in (urlencode(sent), json.dumps(sent)):
        found = payloads.of_body(body.encode(), "text/plain", ())
        assert {value.name: value.text for value in found} == sent
    for value in payloads.of_body(chance.randbytes(200), "multipart/form-data; boundary=x", ()):
        assert "\n" not in value.in_words()


@pytest.mark.parametrize(
    ("title", "is_own"),
    [
        ("duoduo", True),
        ("(1) duoduo - Mozilla Firefox", True),
        ("duoduo: approval", True),
        ("~/.duoduo/workspace/a.txt - Mousepad", False),
        ("/tmp/duoduo-1/workspace/a.txt", False),
    ],
)
def test_duoduos_own_titles(title, is_own):
    assert off_limits.is_own_title(title) == is_own
