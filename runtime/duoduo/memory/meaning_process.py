"""The child process that holds the embedding model. It ends when its standard input closes."""

import functools
import hashlib
import sqlite3
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from duoduo.memory import encoder
from duoduo.memory.encoder import Encoder, Matrix
from duoduo.memory.meaning_requests import (
    REPOSITORIES,
    VECTOR_BYTES,
    AddPassages,
    Answer,
    FindPassages,
    ScorePassages,
    ScoreRows,
    Sent,
)
from duoduo_base import atomic, hub

SCALE = 400  # A vector is stored as bytes. Hardly any of its numbers reaches 127 / SCALE.
ROWS_AT_ONCE = 20_000
Packed = NDArray[np.int8]


class Comparer:
    def __init__(self, model: Encoder, passages: Path) -> None:
        self._model = model
        self._passages = passages
        self._lines: Matrix = np.zeros((0, VECTOR_BYTES), np.float32)  # In the order of arrival.
        self._query = functools.lru_cache(maxsize=4)(self._encode_query)

    def answer(self, request: Sent) -> dict[int, float]:
        atomic.make_folder(self._passages.parent)
        match request:
            case AddPassages(first, texts):
                self._add(first, texts)
                return {}
            case FindPassages(query, limit):
                return self._find(query, limit)
            case ScorePassages(query, ids):
                stored = self._stored()
                ids = [each for each in ids if each <= len(stored)]
                return self._scores(query, ids, stored[np.array(ids, dtype=int) - 1])
            case ScoreRows(query, new_texts, rows, limit):
                self._add_lines(new_texts)
                return self._score_rows(query, rows, limit)

    def _add(self, first: int, texts: list[str]) -> None:
        if first > len(self._stored()) + 1:  # The cache was deleted meanwhile.
            return
        vectors = self._packed(texts)
        with self._passages.open("ab") as file:
            file.truncate((first - 1) * VECTOR_BYTES)  # A crash may have left half a row.
            file.write(vectors.tobytes())

    def _find(self, query: str, limit: int) -> dict[int, float]:
        stored = self._stored()
        scores = np.zeros(len(stored), dtype=np.float32)
        for start in range(0, len(stored), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            scores[rows] = stored[rows] @ self._query(query)
        return {int(row) + 1: float(scores[row]) for row in np.argsort(-scores)[:limit]}

    def _score_rows(self, query: str, rows: list[int], limit: int) -> dict[int, float]:
        scores = (self._lines @ self._query(query))[rows]
        nearest = np.argsort(-scores, kind="stable")[:limit]
        return dict(zip(nearest.tolist(), scores[nearest].tolist(), strict=True))

    def _add_lines(self, texts: list[str]) -> None:
        if texts:
            self._lines = np.concatenate([self._lines, self._line_vectors(texts)])

    def _scores(self, query: str, names: list[int], vectors: Packed) -> dict[int, float]:
        return dict(zip(names, (vectors @ self._query(query)).tolist(), strict=True))

    def _stored(self) -> Packed:
        rows = self._passages.stat().st_size // VECTOR_BYTES if self._passages.exists() else 0
        if not rows:
            return np.zeros((0, VECTOR_BYTES), dtype=np.int8)
        return np.memmap(self._passages, np.int8, mode="r", shape=(rows, VECTOR_BYTES))

    def _line_vectors(self, texts: list[str]) -> Packed:
        """Each is computed once, and kept under the digest of its text."""
        digests = {text: hashlib.sha256(text.encode()).digest() for text in texts}
        with closing(sqlite3.connect(self._passages.with_suffix(".lines"))) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS vectors (digest PRIMARY KEY, vector)")
            known = _kept_vectors(db, digests.values())
            fresh = [text for text in digests if digests[text] not in known]
            for text, vector in zip(fresh, self._packed(fresh), strict=True):
                known[digests[text]] = vector.tobytes()
                db.execute("INSERT INTO vectors VALUES (?, ?)", (digests[text], vector.tobytes()))
        joined = b"".join(known[digests[text]] for text in texts)
        return np.frombuffer(joined, dtype=np.int8).reshape(-1, VECTOR_BYTES)

    def _packed(self, texts: list[str]) -> Packed:
        if not texts:
            return np.zeros((0, VECTOR_BYTES), dtype=np.int8)
        scaled = np.rint(self._model.vectors(texts) * SCALE)
        return np.asarray(scaled.clip(-127, 127), dtype=np.int8)

    def _encode_query(self, query: str) -> Matrix:
        return np.asarray(self._model.vectors([query])[0] / SCALE, dtype=np.float32)


def _kept_vectors(db: sqlite3.Connection, digests: Iterable[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for digest in digests:
        found.update(db.execute("SELECT digest, vector FROM vectors WHERE digest = ?", [digest]))
    return found


def _load(name: str, models: Path) -> Encoder:
    repository = REPOSITORIES[name]
    folder = models / repository.partition("/")[2]
    for file in encoder.FILES:
        hub.download(repository, file, folder / file, lambda text: print(text, file=sys.stderr))
    return Encoder(folder)


def _send(answer: Answer) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    sys.stdout.flush()


def main(name: str, models: str, passages: str) -> None:
    try:
        comparer = Comparer(_load(name, Path(models)), Path(passages))
        for line in sys.stdin.buffer:
            request: Sent = msgspec.json.decode(line, type=Sent)
            _send(Answer(comparer.answer(request)))
    except (hub.DownloadFailed, OSError, ValueError, sqlite3.Error) as error:
        _send(Answer(error=str(error)))


if __name__ == "__main__":
    main(*sys.argv[1:])
