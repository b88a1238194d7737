"""A linear head as an ONNX graph of its own, and joining it to its encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import onnx
from numpy.typing import NDArray

from esc_cli.audio.samples import SILENCE_PEAK
from esc_cli.graph import Graph
from esc_cli.inference.model_file import INFO_KEY, ModelInfo
from esc_cli.runtime import EMBEDDING, FRAME_EMBEDDINGS, FRAME_PROBABILITIES, INPUT, PROBABILITIES, Session
from esc_cli.tasks import MultiLabel, SingleLabel

_NEVER = -1e4  # a logit


class Linear(NamedTuple):
    weights: NDArray[np.floating]  # [dimensions, outputs]
    bias: NDArray[np.floating] | float = 0.0

    @classmethod
    def on_last(cls, directions: NDArray[np.floating], dimensions: int, bias: float = 0.0) -> Self:
        """Products of [outputs, shared] with an embedding's last values, which for CLAP are those that text shares."""
        return cls(np.pad(directions.T, ((dimensions - directions.shape[1], 0), (0, 0))), bias)


@dataclass(frozen=True)
class Head:
    """Embeddings to probabilities. For single labels, outputs that belong to no class are background."""

    logits: Linear
    classes: NDArray[np.bool_] | None = None  # [outputs, classes], where they are not the first outputs in order
    # Sound is of no class where the log-sum-exp of `rivals` passes the highest of `known`.
    known: Linear | None = None
    rivals: Linear | None = None
    # Where classes may mean the same sound they would split its probability, so a frame's best class takes it all.
    may_overlap: bool = False

    def model(self, info: ModelInfo, encoder: Session, metadata: Mapping[str, str] | None = None) -> onnx.ModelProto:
        """It takes any number of windows. `info.inverse_temperature` is applied."""
        graph, count = Graph("head"), len(info.classes)
        embedding = graph.input(EMBEDDING, ["windows", len(self.logits.weights)])
        graph.output(PROBABILITIES, self._probabilities(graph, embedding, info), ["windows", count])
        if FRAME_EMBEDDINGS in encoder.outputs:
            steps = encoder.outputs[FRAME_EMBEDDINGS][1]
            frames = graph.input(FRAME_EMBEDDINGS, ["windows", steps, len(self.logits.weights)])
            found = self._probabilities(graph, graph.MatMul(smoothing(steps), frames), info)
            if self.may_overlap:
                found = graph.Mul(graph.Hardmax(found), graph.ReduceSum(found, [-1]))
            graph.output(FRAME_PROBABILITIES, found, ["windows", steps, count])
        return graph.model({INFO_KEY: info.to_json(), **(metadata or {})})

    def _probabilities(self, graph: Graph, embeddings: str, info: ModelInfo) -> str:
        def apply(layer: Linear) -> str:
            return graph.Add(graph.MatMul(embeddings, layer.weights), np.asarray(layer.bias, float))

        task, logits, outputs = info.new_task(), apply(self.logits), self.logits.weights.shape[1]
        strangeness = None
        if self.known and self.rivals:
            rivals = graph.ReduceLogSumExp(apply(self.rivals), [-1])
            strangeness = graph.Sub(rivals, graph.ReduceMax(apply(self.known), [-1]))
        if isinstance(task, MultiLabel):
            logits = graph.Min(logits, graph.Neg(strangeness)) if strangeness else logits
            return graph.Sigmoid(graph.Mul(logits, float(info.inverse_temperature)))
        classes = np.eye(outputs, len(info.classes), dtype=bool) if self.classes is None else self.classes
        if strangeness:
            # The last output is background. It is raised to meet the best class where strangeness is zero.
            best = graph.ReduceMax(graph.Add(logits, np.where(classes.any(1), 0.0, _NEVER)), [-1])
            floor = np.where(np.arange(outputs) == outputs - 1, 0.0, _NEVER)
            logits = graph.Max(logits, graph.Add(graph.Add(best, strangeness), floor))
        logits = graph.Mul(logits, float(info.inverse_temperature))
        if isinstance(task, SingleLabel):
            return graph.MatMul(graph.Softmax(logits), classes.astype(np.float32))
        parts = (graph.Slice(logits, [head.start], [head.stop], [-1]) for head in task.heads.values())
        return graph.Concat(*map(graph.Softmax, parts), axis=-1)


def smoothing(steps: int) -> NDArray[np.float64]:
    """[steps, steps]: each frame with its two neighbours at half weight. One frame alone is too easily misheard."""
    weights = (2 - np.abs(np.subtract.outer(np.arange(steps), np.arange(steps)))).clip(0)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def join(encoder: onnx.ModelProto, head: onnx.ModelProto) -> onnx.ModelProto:
    """One graph from waveform to probabilities, with the head's metadata. As in the scorer, silence scores zero."""
    tail = Graph("joined")
    is_audible = tail.GreaterOrEqual(tail.ReduceMax(tail.Abs(INPUT), keepdims=0), SILENCE_PEAK)
    head = onnx.compose.add_prefix(head, "head.")
    encoder = onnx.compose.add_prefix(encoder, "encoder.", rename_inputs=False)
    for value in (*head.graph.input, *head.graph.output):
        name = value.name.removeprefix("head.")
        shape = [1, *(side.dim_value for side in value.type.tensor_type.shape.dim[1:])]
        if name in (EMBEDDING, FRAME_EMBEDDINGS):
            encoder.graph.node.append(onnx.helper.make_node("Identity", [f"encoder.{name}"], [value.name]))
            tail.output(name, value.name, shape)
        else:
            tail.output(name, tail.Where(is_audible, value.name, 0.0), shape)
    del encoder.graph.output[:]
    for part in (head.graph, tail.model().graph):
        encoder.graph.node.extend(part.node)
        encoder.graph.initializer.extend(part.initializer)
    encoder.graph.output.extend(part.output)
    onnx.helper.set_model_props(encoder, {entry.key: entry.value for entry in head.metadata_props})
    return encoder
