"""Reading a Whisper model from a file in the ggml format of whisper.cpp."""

import math
import mmap
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

from duoduo_perception.audio import Floats

MAGIC = 0x67676D6C


class Header(NamedTuple):
    tokens: int
    sound_steps: int
    sound_width: int
    encoder_heads: int
    encoder_layers: int
    text_steps: int
    text_width: int
    decoder_heads: int
    decoder_layers: int
    mel_bands: int
    file_type: int


@dataclass(frozen=True)
class Tensor:
    kind: gguf.GGMLQuantizationType
    shape: tuple[int, ...]
    content: bytes

    def floats(self) -> Floats:
        numbers = gguf.dequantize(np.frombuffer(self.content, np.uint8), self.kind)
        return numbers.reshape(self.shape)

    def rows(self, numbers: Sequence[int]) -> Floats:
        packed = np.frombuffer(self.content, np.uint8).reshape(self.shape[0], -1)
        return gguf.dequantize(packed[list(numbers)], self.kind)


class ModelFile:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._file = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with self._file:
            if self._ints(1) != (MAGIC,):
                raise ValueError(f"{path} is not a Whisper model in the ggml format.")
            self.header = Header(*self._ints(len(Header._fields)))
            self.mel_filters = self._filters()
            self.vocabulary = self._vocabulary()
            self.tensors = self._tensors()

    def _filters(self) -> Floats:
        bands, frequencies = self._ints(2)
        return np.frombuffer(self._file.read(4 * bands * frequencies), "<f4").reshape(bands, -1)

    def _vocabulary(self) -> list[bytes]:
        (count,) = self._ints(1)
        return [self._file.read(*self._ints(1)) for _ in range(count)]

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {}
        while self._file.tell() < len(self._file):
            rank, name_size, kind = self._ints(3)
            shape = self._ints(rank)[::-1]
            name = self._file.read(name_size).decode()
            tensors[name] = self._tensor(gguf.GGMLQuantizationType(kind), shape)
        return tensors

    def _tensor(self, kind: gguf.GGMLQuantizationType, shape: tuple[int, ...]) -> Tensor:
        block_numbers, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        return Tensor(kind, shape, self._file.read(math.prod(shape) // block_numbers * block_bytes))

    def _ints(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}i", self._file.read(4 * count))
