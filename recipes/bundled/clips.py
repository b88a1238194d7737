"""Gather the bundled model's training clips into one folder, with a label table for `esc prepare`.

Usage: python -m recipes.bundled.clips OUT_DIR ESC50_FOLDER URBANSOUND8K_FOLDER SYNTHETIC_FOLDER

ESC-50 keeps its folds. UrbanSound8K's fold 1 joins fold 1, where settings are chosen, and its fold 2 is spread over
the other four. Its fold 10 is never used.
"""

import shutil
import sys
from pathlib import Path

import pandas as pd

from benchmarks.scenes import URBAN_IN_ESC50, clip_table, unheard_clips
from esc_cli import Classifier
from esc_cli.data.benchmarks import FREESOUND
from esc_cli.parallel import ordered_map

CLIPS_A_RECORDING = 10  # UrbanSound8K cuts up to 100 overlapping clips from one
# The general model's names for ESC-50's classes that turn up in a street. Machines and bangs are not among them:
# there, UrbanSound8K's own label is the more reliable.
KNOWN_SOUNDS = {
    "dog", "cat", "rooster", "crow", "birdsong", "crickets", "frog", "baby crying", "laughter", "coughing", "sneezing",
    "clapping", "footsteps", "siren", "car horn", "church bells", "knocking", "glass breaking",
}  # fmt: skip


def urban_clips(urban: Path, esc50: Path) -> pd.DataFrame:
    clips = unheard_clips(urban, esc50).query("fold in (1, 2)").sample(frac=1, random_state=0)
    clips = clips.groupby(["group", "label"]).head(CLIPS_A_RECORDING)
    clips["fold"] = clips.fold.where(clips.fold == 1, 2 + clips.groupby("group").ngroup() % 4)
    clips["label"] = clips.label.map(URBAN_IN_ESC50)
    general, background = Classifier("general", threads=1), clips[clips.label.isna()]
    heard = ordered_map(lambda file: {event.label for event in general.classify(file).events}, background.file)
    mislabelled = background.index[[bool(names & KNOWN_SOUNDS) for names in heard]]
    print(f"The general model hears a known class in {len(mislabelled)} of {len(background)} background clips.")
    return clips.drop(mislabelled)


def main(out: Path, esc50: Path, urban: Path, synthetic: Path) -> None:
    recorded = pd.concat([clip_table(esc50), urban_clips(urban, esc50)])
    made = pd.DataFrame({"file": sorted(synthetic.glob("*.opus"))})
    clips = pd.concat(
        [recorded.assign(group=FREESOUND + recorded.group.astype(str)), made.assign(fold=1 + made.index % 5)]
    )
    out.mkdir(parents=True, exist_ok=True)
    clips["file"] = [Path(shutil.copyfile(file, out / file.name)).name for file in clips.file]
    clips.assign(present=clips.label.notna()).to_csv(out / "labels.csv", index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 5 else sys.exit(__doc__)
