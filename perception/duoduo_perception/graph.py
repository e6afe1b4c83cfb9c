"""Laying out a network, one operator at a time, for onnxruntime to run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from duoduo_perception.audio import Floats

Array = NDArray[Any]
_EXTENSIONS = "com.microsoft"
_EXTENSION_OPERATORS = ("DynamicQuantizeMatMul", "MultiHeadAttention")
_LARGE_BYTES = 1024


class Network:
    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._inputs = [each.name for each in session.get_inputs()]

    def __call__(self, *inputs: Array) -> list[Floats]:
        """The inputs are in the order in which they were declared."""
        outputs: list[Floats] = self._session.run(
            None, dict(zip(self._inputs, inputs, strict=True))
        )
        return outputs


class Graph:
    """A value is known by the name that the method which made it returns."""

    def __init__(self) -> None:
        self._graph = helper.make_graph([], "network", [], [])
        self._large: dict[str, onnxruntime.OrtValue] = {}
        self._values = 0

    def input(self, kind: type = np.float32) -> str:
        name = self._new_name()
        self._graph.input.append(helper.make_tensor_value_info(name, _type_of(kind), None))
        return name

    def constant(self, values: Array) -> str:
        name = self._new_name()
        if values.nbytes < _LARGE_BYTES:
            self._graph.initializer.append(numpy_helper.from_array(values, name))
        else:
            self._keep_outside(name, np.ascontiguousarray(values))
        return name

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.add_with_outputs(1, operator, *inputs, **attributes)[0]

    def add_with_outputs(
        self, count: int, operator: str, *inputs: str, **attributes: Any
    ) -> list[str]:
        outputs = [self._new_name() for _ in range(count)]
        domain = _EXTENSIONS if operator in _EXTENSION_OPERATORS else ""
        node = helper.make_node(operator, inputs, outputs, domain=domain, **attributes)
        self._graph.node.append(node)
        return outputs

    def network(self, outputs: Sequence[str], threads: int = 1) -> Network:
        for name in outputs:
            self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        versions = [helper.make_opsetid("", 20), helper.make_opsetid(_EXTENSIONS, 1)]
        model = helper.make_model(self._graph, ir_version=10, opset_imports=versions)
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), self._options(threads), providers=["CPUExecutionProvider"]
        )
        return Network(session)

    def _options(self, threads: int) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_external_initializers(list(self._large), list(self._large.values()))
        return options

    def _keep_outside(self, name: str, values: Array) -> None:
        """A serialised graph holds at most 2 GB, so weights are handed over beside it."""
        tensor = self._graph.initializer.add(name=name, dims=values.shape)
        tensor.data_type = _type_of(values.dtype)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="memory")
        self._large[name] = onnxruntime.OrtValue.ortvalue_from_numpy(values)

    def _new_name(self) -> str:
        self._values += 1
        return f"value{self._values}"


def _type_of(kind: type | np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(kind))
