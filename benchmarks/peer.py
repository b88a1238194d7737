"""OpenSoundscape's ResNet-18 with its defaults. Run by the Python of an environment that has opensoundscape,
huggingface_hub and safetensors; prints one line of JSON.

Usage: python peer.py train ESC50_FOLDER STEPS | predict FILE
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from opensoundscape import CNN
from opensoundscape.ml.cnn_architectures import resnet18


def new_model(classes: list[str], pretrained: bool) -> CNN:
    network = resnet18(len(classes), weights=None, num_channels=1)
    if pretrained:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        # The ImageNet weights that it takes by default, torchvision's.
        weights = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors"))
        weights["conv1.weight"] = weights["conv1.weight"].sum(1, keepdim=True)
        network.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")}, strict=False)
    return CNN(network, classes, sample_duration=5, sample_rate=16_000, single_target=True)


def train(root: Path, steps: int) -> dict:
    table = pd.read_csv(root / "meta/esc50.csv")
    files = {path.stem: str(path) for path in (root / "audio").iterdir()}
    labels = pd.get_dummies(table.category).astype(int)
    labels.index = pd.Index([files[Path(name).stem] for name in table.filename], name="file")
    is_test = (table.fold == 1).to_numpy()
    model, began = new_model(list(labels.columns), pretrained=True), time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        options = {"save_path": scratch, "invalid_samples_log": f"{scratch}/log", "reload_best_at_end": False}
        model.train(labels[~is_test], steps=steps, batch_size=32, progress_bar=False, **options)
    seconds = time.perf_counter() - began
    scores = model.predict(list(labels.index[is_test]), batch_size=32, progress_bar=False).groupby("file").first()
    right = scores.idxmax(axis=1) == labels[is_test].idxmax(axis=1).loc[scores.index]
    return {"accuracy": float(right.mean()), "seconds": seconds}


def predict(file: str) -> dict:
    """Timed without its imports, and in batches, which is its faster way."""
    model, began = new_model([str(number) for number in range(50)], pretrained=False), time.perf_counter()
    model.predict([file], batch_size=32, progress_bar=False)
    return {"seconds": time.perf_counter() - began}


if __name__ == "__main__":
    print(json.dumps(train(Path(sys.argv[2]), int(sys.argv[3])) if sys.argv[1] == "train" else predict(sys.argv[2])))
