"""UrbanSound8K's clips, less those that share a Freesound recording with ESC-50."""

from pathlib import Path

import pandas as pd

from esc_cli.audio.find import sound_files


def unheard_clips(urban: Path, esc50: Path) -> pd.DataFrame:
    """Columns: file, label, fold, group."""
    table = pd.read_csv(urban / "metadata/UrbanSound8K.csv")
    table = table[~table.fsID.isin(pd.read_csv(esc50 / "meta/esc50.csv").src_file)]
    files = {path.stem: path.resolve() for path in sound_files(urban)}
    table["file"] = [files[Path(name).stem] for name in table.slice_file_name]
    return table.rename(columns={"class": "label", "fsID": "group"})[["file", "label", "fold", "group"]]
