"""Attention over basis kernels. Each takes a profile [clips, channels, positions]: the input's mean over one axis."""

from torch import Tensor, nn

# The published per-position layers soften their softmax by this, and never anneal it.
PER_POSITION_TEMPERATURE = 31


def _hidden(channels: int) -> int:
    return max(channels // 4, 4)


class ImprovedAttention(nn.Module):
    """Improved FDC and TDC: local convolution, then a global dense layer. Gives [clips, kernels]."""

    def __init__(self, channels: int, size: int, kernels: int) -> None:
        super().__init__()
        self.local = nn.Conv1d(channels, channels, size, padding=size // 2, bias=False)
        self.reduce = nn.Conv1d(channels, _hidden(channels), 1, bias=False)
        self.norm = nn.BatchNorm1d(_hidden(channels))
        self.dense = nn.Linear(_hidden(channels), kernels)

    def forward(self, profile: Tensor) -> Tensor:
        # Nothing lies between the two convolutions, so they are one, at a quarter of the cost.
        kernel = (self.reduce.weight[..., 0] @ self.local.weight.flatten(1)).view(-1, *self.local.weight.shape[1:])
        local = self.norm(nn.functional.conv1d(profile, kernel, padding=kernel.shape[2] // 2)).relu()  # Eq. 2, 8
        scores: Tensor = self.dense(local.mean(2))  # Eq. 3, 9
        return scores.softmax(1)  # Eq. 4, 10


class ClassicAttention(nn.Module):
    """Classic dynamic convolution (DC): dense layers on the global mean. Gives [clips, kernels]."""

    def __init__(self, channels: int, size: int, kernels: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(channels, _hidden(channels))
        self.dense = nn.Linear(_hidden(channels), kernels)

    def forward(self, profile: Tensor) -> Tensor:
        scores: Tensor = self.dense(self.reduce(profile.mean(2)).relu())
        return scores.softmax(1)


class PerPositionAttention(nn.Module):
    """Plain FDC and TDC: each band or frame has weights of its own. Gives [clips, kernels, positions]."""

    def __init__(self, channels: int, size: int, kernels: int) -> None:
        super().__init__()
        self.local = nn.Conv1d(channels, _hidden(channels), size, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm1d(_hidden(channels))
        self.dense = nn.Conv1d(_hidden(channels), kernels, 1)

    def forward(self, profile: Tensor) -> Tensor:
        scores: Tensor = self.dense(self.norm(self.local(profile)).relu())
        return (scores / PER_POSITION_TEMPERATURE).softmax(1)


ATTENTIONS = {"improved": ImprovedAttention, "classic": ClassicAttention, "per_position": PerPositionAttention}
