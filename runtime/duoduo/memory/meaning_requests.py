"""What the daemon asks of the process that compares texts by meaning. Each is one line of JSON."""

from msgspec import Struct

VECTOR_BYTES = 384  # A passage's vector in the file of vectors, whose row N is passage N + 1.
REPOSITORIES = {
    "english": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}


class AddPassages(Struct, tag=True):
    first: int  # The id of the first.
    texts: list[str]


class FindPassages(Struct, tag=True):
    query: str
    limit: int


class ScorePassages(Struct, tag=True):
    query: str
    ids: list[int]


class ScoreLines(Struct, tag=True):
    query: str
    texts: list[str]
    limit: int  # Only this many of the nearest are scored.


class ScoreRows(Struct, tag=True):
    """`ScoreLines` as it is sent. The process numbers texts as they come, and gets each once."""

    query: str
    new_texts: list[str]
    rows: list[int]
    limit: int


Request = AddPassages | FindPassages | ScorePassages | ScoreLines
Sent = AddPassages | FindPassages | ScorePassages | ScoreRows


class Answer(Struct):
    scores: dict[int, float] = {}  # Cosine similarity, by a passage's id or a line's position.
    error: str = ""
