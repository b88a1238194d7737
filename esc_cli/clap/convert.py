"""Fetching a CLAP checkpoint, and converting it to 8-bit ONNX that is checked against transformers."""

import hashlib
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import soxr
from numpy.typing import NDArray

from esc_cli import hub
from esc_cli.clap.checkpoint import AUDIO_FILE, DIGESTED_FILES, GENERAL_SOURCE, TEXT_FILE, TOKENIZER_FILE, WEIGHTS_FILE
from esc_cli.errors import EscError, UsageError
from esc_cli.files import file_digest, write_bytes, writing_to
from esc_cli.runtime import EMBEDDING, INPUT, Session

_FILES = [*DIGESTED_FILES, TOKENIZER_FILE]
_STRIPS = 2
_LEAST_COSINE = {"float": 0.999, "8-bit": 0.98}
_SENTENCE = "A recording of a dog barking in the rain."

_log = logging.getLogger(__name__)  # unless a program says otherwise, a warning goes to stderr
_log.setLevel(logging.WARNING)


def download(source: str) -> Path:
    about = " (615 MB, Apache-2.0)" if source == GENERAL_SOURCE else ""
    return hub.download(source, _FILES, about, " Or fetch it another way, and give its folder.")


def weights_digest(folder: Path) -> str:
    if missing := [name for name in _FILES if not (folder / name).is_file()]:
        raise UsageError(f"{folder} is not a whole CLAP checkpoint in safetensors form: it has no {missing[0]}.")
    return hashlib.sha256("".join(file_digest(folder / name) for name in DIGESTED_FILES).encode()).hexdigest()[:16]


def convert(original: Path, target: Path) -> None:
    _log.warning("Converting it to 8-bit ONNX in %s. This happens once, and takes under a minute.", target.parent)
    import transformers
    from safetensors import SafetensorError

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.INFO)  # the quantisers report on every node
    try:
        if transformers.ClapConfig.get_config_dict(original)[0].get("model_type") != "clap":
            raise ValueError("its config.json is that of another kind of model")
        reference = transformers.ClapModel.from_pretrained(original, use_safetensors=True).float().eval()
        target.mkdir()
        write_bytes(target / TOKENIZER_FILE, (original / TOKENIZER_FILE).read_bytes())
        _convert_audio(original, reference, target / AUDIO_FILE)
        _convert_text(original, reference, target / TEXT_FILE)
    except (SafetensorError, ValueError, RuntimeError) as error:
        raise EscError(f"{original} is damaged, or is not a CLAP checkpoint that esc can convert: {error}") from None
    finally:
        logging.disable(logging.NOTSET)


def _convert_audio(original: Path, reference: Any, target: Path) -> None:
    import torch
    from transformers import ClapFeatureExtractor

    from esc_cli.clap.towers import PEAK, SAMPLE_RATE, audio_tower

    extractor, config = ClapFeatureExtractor.from_pretrained(original), reference.config.audio_config
    sound = _test_sound(extractor.max_length_s, SAMPLE_RATE) * PEAK
    resampled = soxr.resample(sound, SAMPLE_RATE, extractor.sampling_rate)
    features = extractor(resampled, sampling_rate=extractor.sampling_rate, return_tensors="pt")["input_features"]
    with torch.no_grad():
        # Not the extractor's own `is_longer`, which sends one clip of every batch through the fusion path.
        pooled = reference.audio_model(features.float(), torch.tensor([[False]])).pooler_output
        expected = torch.cat([pooled, torch.nn.functional.normalize(reference.audio_projection(pooled))], 1).numpy()
    whole = audio_tower(_weights(original), config, extractor, config.spec_size // config.num_mel_bins)
    _check("float", _run(whole, {INPUT: sound[None]}), expected, reference.config.projection_dim)

    tower = audio_tower(_weights(original), config, extractor, _STRIPS)
    window = {INPUT: sound[None, : tower.graph.input[0].type.tensor_type.shape.dim[1].dim_value]}
    expected = _run(tower, window)
    # The first three products make the spectrogram, which spans too many decibels for 8 bits.
    _quantise(tower, target, "MatMul", [node.name for node in tower.graph.node if node.op_type == "MatMul"][:3])
    _check("8-bit", Session(target).run(window)[EMBEDDING], expected, reference.config.projection_dim)


def _convert_text(original: Path, reference: Any, target: Path) -> None:
    import torch
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from tokenizers import Tokenizer

    from esc_cli.clap.towers import text_tower

    tokens = np.array([Tokenizer.from_file(str(original / TOKENIZER_FILE)).encode(_SENTENCE).ids])
    with torch.no_grad():
        expected = reference.text_projection(reference.text_model(torch.from_numpy(tokens)).pooler_output).numpy()
    # In small blocks, as a few of RoBERTa's activations dwarf the rest.
    tower = text_tower(_weights(original), reference.config.text_config)
    quantiser = MatMulNBitsQuantizer(tower, bits=8, block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    _quantise(quantiser.model.model, target, "Gather", [])
    _check("8-bit", Session(target).run({"tokens": tokens})[EMBEDDING], expected, expected.shape[1])


def _weights(folder: Path) -> Any:
    from safetensors import safe_open

    stored: Any = safe_open(folder / WEIGHTS_FILE, "pt")
    return lambda name: stored.get_tensor(name).float().numpy()


def _quantise(model: onnx.ModelProto, target: Path, operator: str, spared: list[str]) -> None:
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # it advises preprocessing, which these graphs do not need
    # The quantiser fills the temporary folder in any case. With its result there too, a full disk is named rightly.
    with writing_to(tempfile.gettempdir()), tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(
            model,
            result := Path(folder, target.name),
            [operator],
            per_channel=operator == "MatMul",
            reduce_range=True,  # x86 CPUs without VNNI overflow on full 8-bit weights
            nodes_to_exclude=spared,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )
        write_bytes(target, result.read_bytes())
    logging.disable(logging.INFO)


def _run(model: onnx.ModelProto, inputs: dict[str, Any]) -> NDArray[np.float32]:
    return Session(model.SerializeToString()).run(inputs)[EMBEDDING]


def _check(stage: str, found: NDArray[np.float32], expected: NDArray[np.float32], projection: int) -> None:
    for ours, theirs in ((found[0], expected[0]), (found[0, -projection:], expected[0, -projection:])):
        cosine = ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)
        if not cosine >= _LEAST_COSINE[stage]:
            raise ValueError(f"in {stage} ONNX, its embeddings have a cosine of only {cosine:.3f} to transformers'")


def _test_sound(seconds: int, rate: int) -> NDArray[np.float32]:
    """A warble and bursts of noise, at a peak of 1."""
    time = np.arange(seconds * rate) / rate
    warble = np.sin(2 * np.pi * np.cumsum(900 + 400 * np.sin(5 * time)) / rate)
    sound = warble + np.random.default_rng(0).normal(size=len(time)) * (0.02 + np.exp(-9 * (time % 1.3)))
    return np.asarray(sound / np.abs(sound).max(), np.float32)
