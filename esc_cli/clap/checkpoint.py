"""A CLAP checkpoint as esc keeps it: converted once into the user's cache, and used from there without torch."""

import hashlib
import io
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from esc_cli.errors import EscError, UsageError
from esc_cli.files import atomic, cache_folder, exclusive, write_bytes, write_text
from esc_cli.runtime import Session

GENERAL = "general"
GENERAL_SOURCE = "laion/clap-htsat-fused@365dea6ef167def6676140ed93bbc43f84dabb28"
GENERAL_DIGEST = "4f34e081f60a67d5"
AUDIO_FILE, TEXT_FILE, TOKENIZER_FILE, WEIGHTS_FILE = "audio.onnx", "text.onnx", "tokenizer.json", "model.safetensors"
DIGESTED_FILES = (WEIGHTS_FILE, "config.json", "preprocessor_config.json")
TOP_HZ = 14_000  # of its mel bands
MAX_TOKENS = 77  # as in CLAP's training

_CONVERSION = 1  # raise whenever the same checkpoint would give other graphs
_HUB_NAME = re.compile(r"(?P<prefix>hf:)?(?P<owner>[\w-]+)/(?P<name>[\w.-]+)(@[\w.-]+)?")
# One wording can cost twenty points, so a name's vector is the mean of several.
_PROMPTS = (
    "A recording of {}.",
    "A field recording of {}.",
    "The sounds of {}.",
    "Sound effect of {}.",
    "I can hear {}.",
    "{} can be heard.",
)

Vectors = NDArray[np.float32]


def source_of(model: str) -> str | None:
    """The folder, or the name on Hugging Face, of the CLAP checkpoint that `model` means, if it means one."""
    if model == GENERAL:
        return GENERAL_SOURCE
    if (Path(model) / "config.json").is_file():
        return str(Path(model).resolve())
    # A mistyped path must not be sent to the hub.
    name = _HUB_NAME.fullmatch(model)
    if name and (name["prefix"] or (name["owner"] == "laion" and not Path("laion").exists())):
        return model.removeprefix("hf:")
    return None


def vocabulary() -> list[tuple[str, str]]:
    """Each name with each of its wordings. An empty name is sound that gets no label."""
    lines = Path(__file__).with_name("vocabulary.txt").read_text(encoding="utf-8").splitlines()
    entries = (line.partition(": ") for line in lines if line and not line.startswith("#"))
    return [(name, wording) for name, _, wordings in entries for wording in (wordings or name).split(", ")]


@dataclass(frozen=True)
class Checkpoint:
    source: str
    digest: str  # of its weights, so that a head is never put on another encoder than its own

    @property
    def folder(self) -> Path:
        return _converted() / self.digest

    @property
    def is_general(self) -> bool:
        return self.digest == GENERAL_DIGEST

    @property
    def name(self) -> str:
        """For people, and for files that travel: no path of this machine."""
        return Path(self.source).name if Path(self.source).is_absolute() else self.source.partition("@")[0]

    def kept(self, kind: str, suffix: str, *decided_by: object) -> Path:
        """Where the cache keeps something that was made from words."""
        return self.folder / kind / f"{_key(_PROMPTS, *decided_by)}{suffix}"

    def embed_text(self, names: Sequence[str], cut: bool = False) -> Vectors:
        """[names, dimensions] at unit length. They match the last values of the sound's embeddings.

        A name that is too long or holds no English is refused, unless `cut` says to take what there is.
        """
        kept = self.kept("text", ".npy", list(names), cut)
        if kept.exists():
            return np.asarray(np.load(kept))
        vectors = _embed_text(self.folder, names, cut)
        np.save(buffer := io.BytesIO(), vectors)
        write_bytes(kept, buffer.getbuffer())
        return vectors

    def embed_vocabulary(self) -> Vectors:
        return self.embed_text([wording for _, wording in vocabulary()])


def open_checkpoint(source: str, digest: str | None = None) -> Checkpoint:
    """From the cache, or else downloaded and converted. `digest` says which weights it must have."""
    digest = digest or (GENERAL_DIGEST if source == GENERAL_SOURCE else None)
    files = (Path(source) / name for name in DIGESTED_FILES)
    alias = _converted() / "sources" / _key(source, *(file.stat().st_mtime_ns for file in files if file.is_file()))

    def cached() -> Checkpoint | None:
        known = digest or (alias.read_text() if alias.exists() else None)
        return Checkpoint(source, known) if known and _is_whole(_converted() / known) else None

    if found := cached():
        return found
    workplace = _converted() / "converting"
    with exclusive(workplace, wait=True, notice="Waiting for another esc, which is fetching or converting a model."):
        if found := cached():
            return found  # another process was quicker
        from esc_cli.clap.convert import convert, download, weights_digest

        original = Path(source) if Path(source).is_absolute() else download(source)
        found = Checkpoint(source, weights_digest(original))
        if digest not in (None, found.digest):
            raise EscError(
                f"The weights in {original} are damaged, or are not those that this model needs. "
                "Restore that folder or, if it was downloaded, delete it and try again."
            )
        if not _is_whole(found.folder):
            with atomic(workplace, keep=False) as draft:
                convert(original, draft)
                shutil.rmtree(found.folder, ignore_errors=True)
                draft.rename(found.folder)
        write_text(alias, found.digest)
    return found


def _embed_text(folder: Path, names: Sequence[str], cut: bool) -> Vectors:
    from tokenizers import Tokenizer

    from esc_cli.parallel import ordered_map

    tokenizer, tower = Tokenizer.from_file(str(folder / TOKENIZER_FILE)), Session(folder / TEXT_FILE, is_trusted=True)
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS if cut else MAX_TOKENS + 1)

    def embed(name: str) -> Vectors:
        if not cut and not re.search("[A-Za-z]", name):
            raise UsageError(f"Describe '{name}' in English words, which are all that this model reads.")
        sentences = [tokenizer.encode(prompt.format(name.replace("_", " ").strip())).ids for prompt in _PROMPTS]
        if max(map(len, sentences)) > MAX_TOKENS:
            raise UsageError(f"'{name[:40]}...' is too long. Describe a sound in a few words: the limit is about 50.")
        total = np.sum([tower.run({"tokens": np.array([tokens])})["embedding"][0] for tokens in sentences], 0)
        return np.asarray(total / np.linalg.norm(total))

    return np.stack(list(ordered_map(embed, names)))


def _is_whole(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (AUDIO_FILE, TEXT_FILE, TOKENIZER_FILE))


def _converted() -> Path:
    return cache_folder() / f"clap-{_CONVERSION}"


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
