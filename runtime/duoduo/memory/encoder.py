"""Sentence vectors from a MiniLM model, which is a small BERT. Only the child process imports this.

The weights are read as their makers publish them, so every model needs numpy and no other runtime.
"""

import json
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import tokenizers
from numpy.typing import NDArray

FILES = ("config.json", "tokenizer.json", "model.safetensors")
MAX_TOKENS = 192
TEXTS_AT_ONCE = 16
Matrix = NDArray[np.float32]


class Encoder:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self._layers: int = config["num_hidden_layers"]
        self._heads: int = config["num_attention_heads"]
        self._weights = _mapped(folder / "model.safetensors")
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.no_padding()
        self._threads = ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2))

    def vectors(self, texts: Sequence[str]) -> Matrix:
        """One row of length 1 for each text."""
        starts = range(0, len(texts), TEXTS_AT_ONCE)
        batches = [texts[start : start + TEXTS_AT_ONCE] for start in starts]
        found: Matrix = np.concatenate(list(self._threads.map(self._encode, batches)))
        return found / np.linalg.norm(found, axis=1, keepdims=True)  # type: ignore[no-any-return]

    def _encode(self, texts: Sequence[str]) -> Matrix:
        """The texts' tokens stand in one matrix with no padding. Only attention parts them."""
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        bounds = accumulate(map(len, tokens), initial=0)
        spans = [slice(start, end) for start, end in pairwise(bounds)]
        hidden = np.concatenate([self._embed(ids) for ids in tokens])
        for layer in range(self._layers):
            hidden = self._layer(f"encoder.layer.{layer}", hidden, spans)
        return np.stack([hidden[span].mean(axis=0) for span in spans])

    def _embed(self, ids: list[int]) -> Matrix:
        words = self._weights["embeddings.word_embeddings.weight"][ids]
        positions = self._weights["embeddings.position_embeddings.weight"][: len(ids)]
        segment = self._weights["embeddings.token_type_embeddings.weight"][0]
        return self._normalised("embeddings", words + positions + segment)

    def _layer(self, name: str, hidden: Matrix, spans: list[slice]) -> Matrix:
        queries, keys, values = (
            self._dense(f"{name}.attention.self.{part}", hidden)
            for part in ("query", "key", "value")
        )
        attended = [self._attend(queries[span], keys[span], values[span]) for span in spans]
        hidden = self._added(f"{name}.attention.output", hidden, np.concatenate(attended))
        widened = _gelu(self._dense(f"{name}.intermediate.dense", hidden))
        return self._added(f"{name}.output", hidden, widened)

    def _attend(self, queries: Matrix, keys: Matrix, values: Matrix) -> Matrix:
        queries, keys, values = map(self._by_head, (queries, keys, values))
        scores = queries @ keys.swapaxes(1, 2) / math.sqrt(keys.shape[2])
        shares = np.exp(scores - scores.max(axis=2, keepdims=True))
        mixed: Matrix = shares @ values / shares.sum(axis=2, keepdims=True)
        return mixed.swapaxes(0, 1).reshape(mixed.shape[1], -1)

    def _by_head(self, matrix: Matrix) -> Matrix:
        return matrix.reshape(len(matrix), self._heads, -1).swapaxes(0, 1)

    def _added(self, name: str, hidden: Matrix, update: Matrix) -> Matrix:
        return self._normalised(name, hidden + self._dense(f"{name}.dense", update))

    def _dense(self, name: str, matrix: Matrix) -> Matrix:
        """For one short text, this order of the product takes a third less time than the other."""
        return (self._weights[f"{name}.weight"] @ matrix.T).T + self._weights[f"{name}.bias"]

    def _normalised(self, name: str, matrix: Matrix) -> Matrix:
        centred = matrix - matrix.mean(axis=1, keepdims=True)
        scaled: Matrix = centred / np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + 1e-12)
        gain = self._weights[f"{name}.LayerNorm.weight"]
        return scaled * gain + self._weights[f"{name}.LayerNorm.bias"]


def _gelu(matrix: Matrix) -> Matrix:
    cubic = matrix * (0.7978846 + 0.03567741 * matrix * matrix)
    smoothed: Matrix = 0.5 * matrix * (1 + np.tanh(cubic))
    return smoothed


def _mapped(path: Path) -> dict[str, Matrix]:
    """A safetensors file's matrices. The rows of words that never occur are never read."""
    content = np.asarray(np.memmap(path, mode="r"))
    header_end = 8 + int.from_bytes(content[:8].tobytes(), "little")
    weights = {}
    for name, tensor in json.loads(content[8:header_end].tobytes()).items():
        if tensor.get("dtype") == "F32":
            start, end = tensor["data_offsets"]
            numbers = content[header_end:][start:end].view(np.float32)
            weights[name] = numbers.reshape(tensor["shape"])
    return weights
