import json
import random

import pytest
from tests.channels.telegram_standin import units

from duoduo_channels.feishu import cards, content
from duoduo_channels.telegram.formatting import formatted

BITS = [
    *(
        "汉",
        "😀",
        "\n",
        "\n\n",
        "\r\n",
        "```\n",
        "`",
        "**",
        "_",
        "\\",
        '"',
        "\x01",
        "<at id=all>",
        "<div>\n",
        "List<int>",
    ),
    *(
        "| a | b |\n| - | - |\n| 1 | 2 |\n",
        "[a](https://a.example/b)",
        "<https://a.example>",
        "> ",
        "- ",
        "$",
        "||",
        " ",
    ),
]


def sample(seed):
    chance = random.Random(seed)
    return "".join(
        chance.choice(BITS) * chance.choice([1, 1, 1, 2, 300])
        for _ in range(chance.randint(1, 120))
    )


@pytest.mark.parametrize("seed", range(25))
def test_any_text_fits_feishus_cards_and_mentions_nobody(seed):
    text = sample(seed)
    sent = [
        json.dumps(cards.reply(piece, "footer"), ensure_ascii=False) for piece in cards.pieces(text)
    ]
    for each in sent:
        assert len(json.dumps(each, ensure_ascii=False).encode()) < 29_500
        assert "<at" not in each
    assert "".join(cards.pieces(text)).count("😀") >= text.count("😀")


@pytest.mark.parametrize("seed", range(25))
def test_any_text_fits_telegrams_messages(seed):
    text = sample(seed)
    pieces = formatted(text, "footer")
    for part, entities in pieces:
        assert 0 < units(part) <= 4096
        assert len(entities) <= 100
        assert all(each.offset + each.length <= units(part) for each in entities)
    assert "".join(part for part, _ in pieces).count("汉") == text.count("汉")


@pytest.mark.parametrize(
    "text",
    [
        "!" * 4096,
        "😀" * 3000,
        "<div>\nList<int>\n</div>",
        "a || b || c",
        "$x$ and $y<z$",
        "2 * 3 * 4 snake_case_name",
        "2*3*4",
        "x**2 + y**2 = (a+b)*c*(d+e)",
        "pkg/__init__.py",
        "if __name__ == '__main__'",
        "src/*.py, tests/**/*.py and _site/_a_.md",
        "*.py takes 2*3 seconds",
    ],
)
def test_telegram_shows_these_as_they_are(text):
    assert "".join(part for part, _ in formatted(text)) == text


@pytest.mark.parametrize(
    ("markdown", "text", "styled"),
    [
        ("**注意：**明天下雨", "注意：明天下雨", [("bold", "注意：")]),
        ("他说**“好”**就走了", "他说“好”就走了", [("bold", "“好”")]),
        ("是~~（旧）~~新", "是（旧）新", [("strikethrough", "（旧）")]),
        ("**Note:**rain", "Note:rain", [("bold", "Note:")]),
        (
            "**2*3*4** is _so_ *big*",
            "2*3*4 is so big",
            [("bold", "2*3*4"), ("italic", "so"), ("italic", "big")],
        ),
        ("**pkg/__init__.py**", "pkg/__init__.py", [("bold", "pkg/__init__.py")]),
        ("**cat**s, `a*b*c`", "cats, a*b*c", [("bold", "cat"), ("code", "a*b*c")]),
        ("**a *b***", "a b", [("italic", "b"), ("bold", "a b")]),
        ("[Ann](mailto:a_b@c.example)", "Ann (a_b@c.example)", []),
        ("[call](tel:+15550100) [+1](tel:+1)", "call (+15550100) +1", []),
    ],
)
def test_telegram_shows_what_was_meant(markdown, text, styled):
    ((shown, entities),) = formatted(markdown)
    assert shown == text
    assert [(each.type, shown[each.offset :][: each.length]) for each in entities] == styled


def test_a_link_in_a_telegram_table_keeps_its_address():
    table = "| a | b |\n| - | - |\n| [site](https://a.example/_x_) | [Ann](mailto:a@b.example) |"
    ((shown, _),) = formatted(table)
    assert "site (https://a.example/_x_)" in shown
    assert shown.count("a@b.example") == 1


def test_a_telegram_table_is_padded_by_width_and_later_styles_keep_their_place():
    table = "| 城市 | a |\n| - | - |\n| Rome | 晴天 |\n| 乌鲁木齐 | x \\| y |\n\n"
    ((shown, entities),) = formatted(f"{table}{table}**end**")
    aligned = "城市     | a    \n---------+------\nRome     | 晴天 \n乌鲁木齐 | x | y"
    assert [shown[each.offset :][: each.length] for each in entities] == [aligned, aligned, "end"]


def test_telegram_keeps_code_and_links_across_a_cut():
    pieces = formatted("```\n" + "x<y\n" * 2250 + "```")
    assert [[each.type for each in entities] for _, entities in pieces] == [["pre"]] * 3
    assert "".join(part for part, _ in pieces).split() == ["x<y"] * 2250
    pieces = formatted("x" * 4090 + "[a long link](https://a.example)")
    assert [each.url for _, entities in pieces for each in entities] == ["https://a.example"] * 2


def test_feishu_reopens_code_and_tables_after_a_cut():
    for piece in cards.pieces("```python\n" + "x = 1\n" * 9000 + "```"):
        assert piece.startswith("```python\nx = 1\n")
        assert piece.endswith("x = 1\n```")
    assert all(
        piece.startswith("| a |\n| - |\n")
        for piece in cards.pieces("| a |\n| - |\n" + "| 1 |\n" * 9000)
    )


@pytest.mark.parametrize("raw", ["", "[]", "{}", "null", '{"content": 5}', '{"content": [[1]]}'])
def test_feishu_content_of_an_unknown_shape_is_unsupported(raw):
    for type in ("text", "post", "file"):
        assert content.read(type, raw, [], "ou_bot") is None
