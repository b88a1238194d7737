"""A fold's state after its last whole epoch, and the log that goes with it."""

import csv
import io
import pickle
from pathlib import Path

import torch

from esc_cli.errors import EscError, require_known_format
from esc_cli.evaluation.run_folder import LOG_FILE
from esc_cli.files import write_bytes, write_text
from esc_cli.models.body import Body
from esc_cli.training.optimizers import Optimizer

FORMAT = 1
CHECKPOINT_FILE = "checkpoint.pt"

Log = list[dict[str, float]]


def save_checkpoint(folder: Path, body: Body, optimizer: Optimizer | None, log: Log) -> None:
    """A finished fold needs no optimiser."""
    state = {"format": FORMAT, "weights": body.state_dict(), "optimizer": optimizer and optimizer.state(), "log": log}
    # Through memory, as torch.save reports a full disk as an obscure RuntimeError.
    torch.save(state, buffer := io.BytesIO())
    write_bytes(folder / CHECKPOINT_FILE, buffer.getbuffer())
    write_log(folder, log)


def restore_checkpoint(folder: Path, body: Body, optimizer: Optimizer) -> Log:
    """The log so far: empty where there is no checkpoint."""
    path = folder / CHECKPOINT_FILE
    if not path.exists():
        return []
    try:
        state = torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
        raise EscError(f"{path} is damaged. Delete it, and the same command trains this fold afresh.") from None
    require_known_format(f"The checkpoint {path}", state["format"], FORMAT)
    body.load_state_dict(state["weights"])
    if state["optimizer"]:
        optimizer.restore(state["optimizer"])
    log: Log = state["log"]
    return log


def write_log(folder: Path, log: Log) -> bool:
    """False where Windows refuses because a spreadsheet has the file open. The next call writes every row."""
    writer = csv.DictWriter(text := io.StringIO(), list(log[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(log)
    try:
        write_text(folder / LOG_FILE, text.getvalue())
    except PermissionError:
        return False
    return True
