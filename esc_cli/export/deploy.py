"""`esc export`: a model file to take away, as trained or quantised to 8 bits."""

import logging
import math
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from esc_cli.data.store import Segment, Store, find_store
from esc_cli.errors import UsageError
from esc_cli.evaluation.metrics import measure
from esc_cli.evaluation.scoring import score_new_data, training_data
from esc_cli.export.network import check_against_torch, load_whole_model
from esc_cli.files import atomic, copy_to_new, refuse_to_overwrite
from esc_cli.inference.model_file import INFO_KEY, RECIPE_KEY, locate_model
from esc_cli.inference.scorer import Scorer, pieces_of
from esc_cli.progress import Meter
from esc_cli.runs import Run
from esc_cli.runtime import INPUT

_CALIBRATION_CLIPS = 100
_FEWEST_WEIGHTS_IF_DEPTHWISE = 10_000
_TIMED_WINDOWS = 40


@dataclass(frozen=True)
class Trial:
    megabytes: float
    accuracy: float
    milliseconds: float  # for one window on one core


@dataclass(frozen=True)
class Comparison:
    float32: Trial
    int8: Trial
    agreement: float  # on the answer
    basis: str


def export_float(run: str, out: Path) -> float:
    """Returns the largest difference from torch."""
    source = locate_model(run, as_trained=True)
    difference = check_against_torch(source, load_whole_model(source))
    copy_to_new(source, out)
    return difference


def export_int8(run: str, out: Path, data: Path | None, meter: Meter) -> Comparison:
    source, own = locate_model(run, as_trained=True), Run(Path(run))
    check_against_torch(source, load_whole_model(source))
    store = training_data(own) if own.exists() and data is None else find_store(data)
    with atomic(out) as draft, TemporaryDirectory() as scratch:
        meter.start("Quantising", None)
        folds = own.fold_models() if own.was_trained_on(store.fingerprint) else {}
        own_fold = next((fold for fold, path in folds.items() if path == source), None)
        quantise(source, draft, store, [segment for segment in store.segments if segment.fold != own_fold])
        refuse_to_overwrite(out, draft)
        pair, test, basis = (source, draft), store, str(store.folder)
        if folds:
            # The final model has heard every clip, so a fold's model stands in for it.
            fold, sibling = next(iter(folds.items()))
            pair = (sibling, draft if sibling == source else Path(scratch) / "fold.onnx")
            if sibling != source:
                quantise(*pair, store, [segment for segment in store.segments if segment.fold != fold])
            test = replace(store, segments=[segment for segment in store.segments if segment.fold == fold])
            basis = f"fold {fold}'s model, quantised in the same way, on its held-out clips"
        before, after = (score_new_data(model, test, meter) for model in pair)
        if not folds:
            basis = f"this model on {basis}" + ("" if before.is_fair else ", clips of which it was trained on")
        trials = [
            Trial(model.stat().st_size / 1e6, measure(scored).accuracy, _milliseconds(model))
            for model, scored in ((source, before), (draft, after))
        ]
    agreement = float((before.answers == after.answers).all(1).mean())
    return Comparison(trials[0], trials[1], agreement, f"{basis} ({len(before.segments):,} clips)")


def quantise(source: Path, target: Path, store: Store, segments: list[Segment]) -> None:
    from onnxruntime import quantization

    scorer = Scorer(source, threads=1)
    info = scorer.info

    class Windows(quantization.CalibrationDataReader):  # type: ignore[misc]
        chosen = iter(segments[:: len(segments) // _CALIBRATION_CLIPS + 1])

        def get_next(self) -> dict[str, np.ndarray] | None:
            if (segment := next(self.chosen, None)) is None:
                return None
            windows = list(pieces_of([store.samples(segment, info.sample_rate, info.bandwidth_hz)], info))
            return {INPUT: windows[len(windows) // 2].filled[None]}

    logging.getLogger().setLevel(logging.ERROR)
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    graph = onnx.load(target).graph
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    # Kernels that are blended for each clip have no fixed range.
    fixed = [
        (node, shape)
        for node in graph.node
        if node.op_type == "Conv" and len(shape := shapes.get(node.input[1], ())) == 4
    ]
    # Depthwise networks have rare huge activations, most of all in their small first layers.
    is_depthwise = any(field.name == "group" and field.i > 1 for node, _ in fixed for field in node.attribute)
    fewest_weights = _FEWEST_WEIGHTS_IF_DEPTHWISE * is_depthwise
    # Layers that read the waveform or a spectrogram span too many decibels for 8 bits.
    layers = [node.name for node, shape in fixed if shape[1] > 8 and math.prod(shape) >= fewest_weights]
    if not layers:  # onnxruntime takes an empty list for every layer
        raise UsageError("This network has no convolution that suits 8 bits. Export it without --int8.")
    between = [node.name for node in graph.node if node.op_type in ("Relu", "MaxPool")]
    quantization.quantize_static(
        target,
        target,
        Windows(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,  # x86 CPUs without VNNI overflow on full 8-bit weights
        nodes_to_quantize=layers + between,
        extra_options={"CalibMovingAverage": is_depthwise},  # the clips' mean range, in place of their widest
    )
    model = onnx.load(target)
    metadata = {key: value for key, value in scorer.metadata.items() if key != RECIPE_KEY}
    onnx.helper.set_model_props(model, metadata | {INFO_KEY: replace(info, name=f"{info.name}, int8").to_json()})
    onnx.save(model, target)


def _milliseconds(model: Path) -> float:
    scorer = Scorer(model, threads=1)
    window = np.random.default_rng(0).normal(0, 0.1, scorer.info.window).astype(np.float32)
    times = []
    for _ in range(_TIMED_WINDOWS):
        began = time.perf_counter()
        scorer.outputs(window)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)
