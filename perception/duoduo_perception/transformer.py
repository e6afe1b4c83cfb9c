"""Whisper's encoder and decoder, as networks for onnxruntime."""

import numpy as np

from duoduo_perception.audio import Floats
from duoduo_perception.ggml import ModelFile
from duoduo_perception.graph import Graph, Network


def encoder(model: ModelFile, threads: int) -> Network:
    """From a spectrogram, each step's position and an attention bias, to the sound's memory.

    A memory is the keys and the values that each layer of the decoder attends to.
    """
    layers = _EncoderLayers(model, model.header.encoder_heads)
    steps = layers.embedded(layers.graph.input(), layers.graph.input(np.int64))
    bias = layers.graph.input()
    for number in range(model.header.encoder_layers):
        steps = layers.block(steps, f"encoder.blocks.{number}", bias)
    steps = layers.normalised(steps, "encoder.ln_post")
    memory = []
    for number in range(model.header.decoder_layers):
        memory += layers.memory(steps, f"decoder.blocks.{number}.cross_attn")
    return layers.graph.network(memory, threads)


def decoder(model: ModelFile, threads: int) -> Network:
    """From embedded tokens, positions, a bias and the memories of sound and text, to logits.

    The longer memory of the text follows the logits.
    """
    layers = _DecoderLayers(model, model.header.decoder_heads)
    graph = layers.graph
    steps = layers.positioned(graph.input(), graph.input(np.int64), "decoder")
    bias = graph.input()
    names = [f"decoder.blocks.{number}" for number in range(model.header.decoder_layers)]
    sound = {name: [graph.input(), graph.input()] for name in names}
    memory = []
    for name in names:
        steps, text = layers.attending_to_text(steps, name, [graph.input(), graph.input()])
        steps = layers.attending_to_sound(steps, name, sound[name], bias)
        steps = layers.perceptron(steps, name)
        memory += text
    return graph.network([layers.logits(steps), *memory], threads)


class _Layers:
    def __init__(self, model: ModelFile, heads: int) -> None:
        self.graph = Graph()
        self._tensors = model.tensors
        self._heads = heads

    def normalised(self, steps: str, name: str) -> str:
        scale = self._constant(f"{name}.weight")
        return self.graph.add("LayerNormalization", steps, scale, self._constant(f"{name}.bias"))

    def perceptron(self, steps: str, block: str) -> str:
        wide = self._linear(self.normalised(steps, f"{block}.mlp_ln"), f"{block}.mlp.0")
        return self._added(steps, self.graph.add("Gelu", wide), f"{block}.mlp.2")

    def _queries_keys_values(self, steps: str, block: str) -> list[str]:
        normal = self.normalised(steps, f"{block}.attn_ln")
        return [self._linear(normal, f"{block}.attn.{part}") for part in ("query", "key", "value")]

    def _attention(self, inputs: list[str], bias: str) -> str:
        return self.graph.add("MultiHeadAttention", *inputs, "", "", bias, num_heads=self._heads)

    def positioned(self, steps: str, positions: str, side: str) -> str:
        table = self._constant(f"{side}.positional_embedding")
        return self.graph.add("Add", steps, self.graph.add("Gather", table, positions))

    def _added(self, steps: str, change: str, name: str) -> str:
        return self.graph.add("Add", steps, self._linear(change, name))

    def _linear(self, steps: str, name: str) -> str:
        product = self._product(steps, self._tensors[f"{name}.weight"].floats())
        if name.endswith(".key"):  # Keys have no bias.
            return product
        return self.graph.add("Add", product, self._constant(f"{name}.bias"))

    def _product(self, steps: str, weights: Floats) -> str:
        return self.graph.add("MatMul", steps, self.graph.constant(weights.T))

    def _constant(self, name: str) -> str:
        return self.graph.constant(self._tensors[name].floats().squeeze())


class _EncoderLayers(_Layers):
    def embedded(self, spectrogram: str, positions: str) -> str:
        frames = self._convolved(spectrogram, "encoder.conv1", stride=1)
        steps = self._convolved(frames, "encoder.conv2", stride=2)
        steps = self.graph.add("Transpose", steps, perm=[0, 2, 1])
        return self.positioned(steps, positions, "encoder")

    def block(self, steps: str, name: str, bias: str) -> str:
        attended = self._attention(self._queries_keys_values(steps, name), bias)
        return self.perceptron(self._added(steps, attended, f"{name}.attn.out"), name)

    def memory(self, steps: str, name: str) -> list[str]:
        return [self._by_head(self._linear(steps, f"{name}.{part}")) for part in ("key", "value")]

    def _by_head(self, steps: str) -> str:
        shape = self.graph.constant(np.array([0, 0, self._heads, -1], np.int64))
        split = self.graph.add("Reshape", steps, shape)
        return self.graph.add("Transpose", split, perm=[0, 2, 1, 3])

    def _convolved(self, frames: str, name: str, stride: int) -> str:
        weights = [self._constant(f"{name}.weight"), self._constant(f"{name}.bias")]
        filtered = self.graph.add("Conv", frames, *weights, pads=[1, 1], strides=[stride])
        return self.graph.add("Gelu", filtered)


class _DecoderLayers(_Layers):
    def attending_to_text(self, steps: str, block: str, memory: list[str]) -> tuple[str, list[str]]:
        inputs = [*self._queries_keys_values(steps, block), "", "", "", *memory]
        attended, *longer = self.graph.add_with_outputs(
            3, "MultiHeadAttention", *inputs, num_heads=self._heads, unidirectional=1
        )
        return self._added(steps, attended, f"{block}.attn.out"), longer

    def attending_to_sound(self, steps: str, block: str, memory: list[str], bias: str) -> str:
        name = f"{block}.cross_attn"
        queries = self._linear(self.normalised(steps, f"{name}_ln"), f"{name}.query")
        return self._added(steps, self._attention([queries, *memory], bias), f"{name}.out")

    def logits(self, steps: str) -> str:
        last = self.graph.add("Gather", steps, self.graph.constant(np.array(-1, np.int64)), axis=1)
        embeddings = self._tensors["decoder.token_embedding.weight"].floats()
        return self._product(self.normalised(last, "decoder.ln"), embeddings)

    def _product(self, steps: str, weights: Floats) -> str:
        """A step's time goes on fetching weights, so they have 8 bits.

        They are unsigned, since sums of signed ones overflow on processors without VNNI.
        """
        scales = np.maximum(np.abs(weights).max(axis=1), 1e-12) / 127
        levels = weights / scales[:, None]
        levels += 128.5
        constants = [levels.astype(np.uint8).T, scales, np.full(len(scales), 128, np.uint8)]
        return self.graph.add("DynamicQuantizeMatMul", steps, *map(self.graph.constant, constants))
