"""A frozen encoder's embeddings of prepared clips: computed once for each sound, whatever its fold or label."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial

import numpy as np
from numpy.typing import NDArray

from esc_cli.audio.samples import Samples
from esc_cli.clap.checkpoint import Checkpoint
from esc_cli.data.store import Segment, Store
from esc_cli.errors import EscError
from esc_cli.files import cache_folder
from esc_cli.inference.model_file import ModelInfo
from esc_cli.inference.scorer import audio_encoder, pieces_of
from esc_cli.parallel import ordered_map
from esc_cli.progress import Meter
from esc_cli.runtime import EMBEDDING, FRAME_EMBEDDINGS, INPUT

_VERSION = 1  # raise whenever the same sound would give other windows
_SOUNDS_A_COMMIT = 64

Sounds = Mapping[str, Callable[[], Samples]]  # by a key that names the content


def segment_sounds(store: Store, segments: list[Segment], info: ModelInfo) -> Sounds:
    return {s.digest: partial(store.samples, s, info.sample_rate, info.bandwidth_hz) for s in segments}


def embed_once(
    sounds: Sounds, store: Store, checkpoint: Checkpoint, info: ModelInfo, meter: Meter
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Each key with [windows, 1 + frames, dimensions]: a window's embedding, then its frames'."""
    encoder = audio_encoder(checkpoint)
    _, frames, dimensions = encoder.outputs[FRAME_EMBEDDINGS]

    def embed(key: str) -> bytes:
        found = [encoder.run({INPUT: piece.filled[None]}) for piece in pieces_of([sounds[key]()], info)]
        return np.array([np.vstack([own[EMBEDDING], own[FRAME_EMBEDDINGS][0]]) for own in found], "<f2").tobytes()

    folder = store.folder / "cache" if os.access(store.folder, os.W_OK) else cache_folder() / "embeddings"
    folder.mkdir(parents=True, exist_ok=True)
    parts = (checkpoint.folder.parent.name, checkpoint.digest, store.sample_rate, info.bandwidth_hz, _VERSION)
    path = folder / f"{'-'.join(map(str, parts))}.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=600)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS sounds (key TEXT PRIMARY KEY, embeddings BLOB)")
            known = {key for (key,) in cache.execute("SELECT key FROM sounds")}
            if missing := [key for key in sounds if key not in known]:
                meter.start("Embedding", len(missing))
            fresh: list[tuple[str, bytes]] = []
            for row in zip(missing, ordered_map(embed, missing), strict=True):
                fresh.append(row)
                meter.advance()
                if len(fresh) == _SOUNDS_A_COMMIT or row[0] == missing[-1]:
                    with cache:
                        cache.executemany("INSERT OR IGNORE INTO sounds VALUES (?, ?)", fresh)
                    fresh.clear()
            for key in sounds:
                (stored,) = cache.execute("SELECT embeddings FROM sounds WHERE key = ?", [key]).fetchone()
                yield key, np.frombuffer(stored, "<f2").reshape(-1, 1 + frames, dimensions).astype(np.float32)
    except sqlite3.Error as error:
        raise EscError(f"{path} cannot be used: {error}. It is only a cache, and can be deleted.") from None
