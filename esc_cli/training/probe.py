"""Fitting a linear head to a frozen encoder's embeddings, in about a second."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from esc_cli.inference.head import Head, Linear
from esc_cli.tasks import MultiLabel, Scores, SeveralHeads, SingleLabel, Task, Truth

_ITERATIONS = 60
_SHRINKAGE = 2.0  # of the within-class covariance, in mean variances
_NAME_WEIGHT = 10.0  # logits for a cosine of 1
_NAME_RANK = 0.1  # a name that fits is in this top share of the vocabulary
_NAME_SLACK = 0.05
_NAME_COSINE = 0.4  # usual for a name and its sound
_FAMILIAR_COSINES = (0.4, 0.55)  # the least and most that is asked of a sound and its class's mean
_UNFAMILIAR_SHARE = 0.05  # of the examples
_STEEPNESS = 30.0


def fit_head(
    embeddings: Scores,
    truth: Truth,
    judged: Truth,
    task: Task,
    weight_decay: float = 1.0,
    prior: Linear | None = None,
    shared: int = 0,
) -> Head:
    """Logistic regression on whitened embeddings [examples, dimensions], drawn towards `prior`.

    `judged` [examples, classes] is where `truth` is known. The last `shared` dimensions are those that CLAP shares
    with text, which have a scale of their own.
    """
    if isinstance(task, SingleLabel):
        # What a clip may be: its label, or else background or any class that it was not judged for.
        is_labelled = truth.any(1, keepdims=True)
        truth = np.hstack([np.where(is_labelled, truth, ~judged), ~is_labelled])
    groups = np.unique(truth, axis=0, return_inverse=True)[1].ravel()
    centre = embeddings.mean(0)
    whitening = _whitening(embeddings - centre, groups, shared)
    features = np.pad((embeddings - centre) @ whitening, ((0, 0), (0, 1)), constant_values=1)
    start = np.zeros((embeddings.shape[1], truth.shape[1]), np.float32)
    start_bias = np.zeros(truth.shape[1], np.float32)
    if prior:
        start[:, : prior.weights.shape[1]] = prior.weights
        start_bias[: prior.weights.shape[1]] = prior.bias
    offsets = embeddings @ start + start_bias
    # As in training a network, a class counts by the square root of its size, so that rare ones are not drowned.
    rarity = np.bincount(groups)[groups] ** -0.5
    importance = (rarity / rarity.mean()).astype(np.float32)[:, None]

    def objective(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights = flat.astype(np.float32).reshape(features.shape[1], -1)
        losses, slopes = _losses(features @ weights + offsets, truth, judged, task)
        gradient = features.T @ (importance * slopes)
        return float((importance * losses).sum(dtype=float) + weight_decay / 2 * flat @ flat), (
            gradient.ravel() + weight_decay * flat
        )

    zeros = np.zeros(features.shape[1] * truth.shape[1])
    fitted = minimize(objective, zeros, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS, "maxcor": 5}).x
    weights, bias = np.split(fitted.reshape(features.shape[1], -1), [-1])
    weights = whitening @ weights
    return Head(Linear(weights + start, bias[0] - centre @ weights + start_bias))


def _losses(logits: Scores, truth: Truth, judged: Truth, task: Task) -> tuple[Scores, Scores]:
    """Each example's loss, in any number of columns, and its gradient by the logits."""
    if isinstance(task, MultiLabel):
        return judged * (np.logaddexp(0, logits) - truth * logits), judged * (expit(logits) - truth)
    losses, slopes = [], []
    for head in task.heads.values():
        probabilities = np.exp(log_softmax(logits[:, head], 1)) + 1e-30
        allowed = truth[:, head] | ~truth[:, head].any(1, keepdims=True)
        right = (probabilities * allowed).sum(1, keepdims=True)
        losses.append(-np.log(right))
        slopes.append(probabilities - probabilities * allowed / right)
    return np.hstack(losses), np.hstack(slopes)


def _whitening(centred: Scores, groups: NDArray[np.intp], shared: int) -> Scores:
    """[dimensions, components]. It plays down the directions in which examples of one class differ."""
    parts = [part for part in np.split(centred, [centred.shape[1] - shared], 1) if part.size]
    scale = np.concatenate([np.full(part.shape[1], 1 / _spread(part), np.float32) for part in parts])
    scaled = centred * scale
    # With few examples, all that can be learned lies in their span.
    basis = np.linalg.qr(scaled.T)[0] if len(scaled) < len(scale) else np.eye(len(scale), dtype=np.float32)
    scaled = scaled @ basis if len(scaled) < len(scale) else scaled
    means = np.stack([scaled[groups == group].mean(0) for group in range(groups.max() + 1)])
    residuals = scaled - means[groups]
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    whitening = directions / np.sqrt(variances.clip(0) + _SHRINKAGE * max(variances.sum(), 0.1) / len(scale))
    return np.asarray(
        scale[:, None] * basis @ whitening * np.sqrt(len(parts)) / _spread(scaled @ whitening), np.float32
    )


def _spread(centred: Scores) -> float:
    return max(float(np.linalg.norm(centred)) / len(centred) ** 0.5, 1e-6)


def name_prior(embeddings: Scores, truth: Truth, names: Scores, vocabulary: Scores) -> Linear | None:
    """Logits from the classes' names [classes, shared], if the examples bear them out. `class_07` is not borne out."""
    shared, is_taught = names.shape[1], truth.any(0)
    means = truth.T @ embeddings[:, -shared:] / truth.sum(0).clip(1)[:, None]
    cosines = means @ names.T
    own = cosines.diagonal()
    fits = ((means @ vocabulary.T > own[:, None]).mean(1) < _NAME_RANK) & (own > cosines.max(0) - _NAME_SLACK)
    if fits[is_taught].mean() < 0.5:
        return None
    # A class whose name says nothing is described by its examples instead, so that it is at no disadvantage.
    stand_ins = means * _NAME_COSINE / (means**2).sum(1, keepdims=True).clip(1e-6)
    directions = np.where((fits | ~is_taught)[:, None], names, stand_ins)
    return Linear.on_last(_NAME_WEIGHT * directions, embeddings.shape[1], -_NAME_WEIGHT * _NAME_COSINE / 2)


def rejecting_unfamiliar(head: Head, embeddings: Scores, truth: Truth, task: Task, shared: int) -> Head:
    """A few classes would claim any sound. This gives none to sound that is far from each class's mean."""
    if isinstance(task, SeveralHeads):
        return head
    sums = truth.T @ embeddings[:, -shared:]
    examples, classes = np.nonzero(truth)
    others = sums[classes] - embeddings[examples, -shared:]
    cosines = (embeddings[examples, -shared:] * _unit(others)).sum(1)
    limit = np.clip(np.quantile(cosines, _UNFAMILIAR_SHARE), *_FAMILIAR_COSINES)
    known = Linear.on_last(_STEEPNESS * _unit(sums), embeddings.shape[1])
    return replace(head, known=known, rivals=Linear(np.zeros((embeddings.shape[1], 1)), float(_STEEPNESS * limit)))


def _unit(vectors: Scores) -> Scores:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6))
