"""Writing an ONNX graph as plain calls, for graphs that never were torch modules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

OPSET = 20

_IR_VERSION = 9  # the oldest that has this opset, so that older runtimes load the file

Shape = Sequence[int | str]


class Graph:
    """`graph.MatMul(x, weights)` adds that operator and returns its output's name. Numbers become constants."""

    def __init__(self, name: str) -> None:
        self._proto = onnx.GraphProto(name=name)

    def input(self, name: str, shape: Shape, kind: int = onnx.TensorProto.FLOAT) -> str:
        self._proto.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str, shape: Shape) -> None:
        self._proto.node.append(onnx.helper.make_node("Identity", [value], [name]))
        self._proto.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))

    def constant(self, value: ArrayLike) -> str:
        array, name = np.asarray(value), f"{self._proto.name}.constant{len(self._proto.initializer)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._proto.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: ArrayLike, **attributes: Any) -> str:
            names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            name = f"{self._proto.name}.{operator}{len(self._proto.node)}"
            self._proto.node.append(onnx.helper.make_node(operator, names, [name], name, **attributes))
            return name

        return add

    def model(self, metadata: Mapping[str, str] | None = None) -> onnx.ModelProto:
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        model = onnx.helper.make_model(self._proto, opset_imports=opsets, ir_version=_IR_VERSION)
        onnx.helper.set_model_props(model, dict(metadata or {}))
        return model
