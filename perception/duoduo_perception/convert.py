"""Turning published weights into files that run without torch."""

import json
import pickle
import struct
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np

from duoduo_perception.audio import Floats
from duoduo_perception.ggml import MAGIC

_ENCODER = ("max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers")
_DECODER = ("max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers")

_Q8_FILE = 2007  # ggml's number for a file of the second version of Q8_0.
_HEADER = ("vocab_size", *_ENCODER, *_DECODER, "num_mel_bins")
_RENAMED = {  # From the names in transformers to those in whisper.cpp, applied in order.
    "model.": "",
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def whisper(folder: Path, target: Path) -> None:
    """Write a ggml file whose matrices have 8 bits."""
    with target.open("wb") as file:
        file.write(_header(_json(folder / "config.json")))
        file.write(_filters(_json(folder / "preprocessor_config.json")))
        file.writelines(_vocabulary(_json(folder / "vocab.json")))
        for name, values in _tensors(folder / "model.safetensors"):
            file.writelines(_ggml_tensor(_renamed(name), values))


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _header(config: dict[str, int]) -> bytes:
    return _ints(MAGIC, *(config[name] for name in _HEADER), _Q8_FILE)


def _filters(preprocessor: dict[str, object]) -> bytes:
    filters = np.array(preprocessor["mel_filters"], dtype="<f4")
    return _ints(*filters.shape) + filters.tobytes()


def _vocabulary(numbers: dict[str, int]) -> Iterator[bytes]:
    byte_of = _byte_alphabet()
    yield _ints(len(numbers))
    for token in sorted(numbers, key=lambda token: numbers[token]):
        yield _ints(len(token))
        yield bytes(byte_of[letter] for letter in token)


def _tensors(path: Path) -> Iterator[tuple[str, Floats]]:
    """A safetensors file holds the size of its index, the index in JSON, and then the numbers."""
    content = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    index = json.loads(content[8:start].tobytes())
    numbers = content[start:]
    for name, layout in index.items():
        if name.startswith("model."):
            first, last = layout["data_offsets"]
            yield name, np.array(numbers[first:last]).view("<f4").reshape(layout["shape"])


def _renamed(name: str) -> str:
    for old, new in _RENAMED.items():
        name = name.replace(old, new)
    return name


def _ggml_tensor(name: str, values: Floats) -> Iterator[bytes]:
    if "conv" in name and values.ndim == 1:
        values = values.reshape(-1, 1)
    if values.ndim == 3:
        kind = gguf.GGMLQuantizationType.F16
    elif values.ndim == 2 and name.endswith("weight"):
        kind = gguf.GGMLQuantizationType.Q8_0
    else:
        kind = gguf.GGMLQuantizationType.F32
    yield _ints(values.ndim, len(name), kind, *reversed(values.shape))
    yield name.encode()
    yield gguf.quantize(values, kind).tobytes()


def voice_encoder(checkpoint: BinaryIO, target: Path) -> None:
    """torch's older format is five pickles, then each storage in the order of the last one."""
    *_, saved, order = (_Checkpoint(checkpoint).load() for _ in range(5))
    storages = {key: _storage(checkpoint) for key in order}
    weights = {}
    for name, (key, offset, shape) in saved["model_state"].items():
        end = offset + int(np.prod(shape))
        weights[name] = storages[key][offset:end].reshape(shape)
    np.savez(target, allow_pickle=False, **weights)


def _storage(checkpoint: BinaryIO) -> Floats:
    count = int.from_bytes(checkpoint.read(8), "little")
    return np.frombuffer(checkpoint.read(4 * count), "<f4")


class _Checkpoint(pickle.Unpickler):
    """Reads the layout of tensors and can run nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        return {
            "OrderedDict": OrderedDict,
            "FloatStorage": None,
            "_rebuild_tensor_v2": lambda *given: given[:3],
        }[name]

    def persistent_load(self, pid: Any) -> Any:
        return pid[2]


def _ints(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _byte_alphabet() -> dict[str, int]:
    """Printable bytes are spelt as themselves, and the others as the letters from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = {chr(byte): byte for byte in printable}
    others = [byte for byte in range(256) if byte not in printable]
    for letter, byte in enumerate(others, 0x100):
        alphabet[chr(letter)] = byte
    return alphabet
