import math

import pytest
import torch

from esc_cli.data.store import Store
from esc_cli.progress import Meter
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.schema import TrainRecipe
from esc_cli.tasks import MultiLabel, SingleLabel
from esc_cli.training.augment import a_weighting_db, amplitude_share, mix_powers, mix_waves, peak_gain_db
from esc_cli.training.batches import Batches
from esc_cli.training.features import load_features
from esc_cli.training.optimizers import rate_factor
from esc_cli.training.plan import make_plan
from esc_cli.training.scenes import frame_targets
from tests.conftest import TINY

CPU = torch.device("cpu")


def tone(hz, amplitude=1.0):
    return amplitude * torch.sin(2 * math.pi * hz * torch.arange(30_225, dtype=torch.float64) / 20_000).float()[None]


def test_a_weighting_matches_the_standard():
    assert a_weighting_db(torch.tensor([0, 100, 1000, 10_000])).tolist() == pytest.approx(
        [-80, -19.14, 0, -2.49], abs=0.01
    )


def test_gain_of_a_tone():
    # By Parseval, one side of a unit sine's Hann-windowed spectrum holds N · (3N/8) / 4.
    full = 10 * math.log10(2048 * 768 / 4)
    waves = torch.cat([tone(1000), tone(1000, 0.1), tone(100), tone(1000, 0)])
    assert peak_gain_db(waves, 20_000).tolist() == pytest.approx([full, full - 20, full - 19.14, -80], abs=0.1)


@pytest.mark.parametrize(
    ("ratio", "first_db", "second_db", "share"),
    [(0.5, 0, 0, 0.5), (0.5, 20, 0, 1 / 11), (0.8, 20, 0, 1 / 3.5), (0.25, 0, 20, 1 / 1.3), (0, 9, 3, 0), (1, 9, 3, 1)],
)
def test_equation_17(ratio, first_db, second_db, share):
    assert amplitude_share(*torch.tensor([ratio, first_db, second_db])).item() == pytest.approx(share)


def test_equation_16():
    # The first is 20 dB louder and r = 0.5, so p = 1/11: (s₁ + 10·s₂) / √101.
    first, second = tone(1000), tone(1000, 0.1).roll(5, 1)
    mixed = mix_waves(first, second, torch.tensor([0.5]), 20_000)
    torch.testing.assert_close(mixed, (first + 10 * second) / math.sqrt(101), atol=1e-4, rtol=0)


def test_powers_mix_as_squares():
    assert mix_powers(torch.ones(1, 1, 1), torch.zeros(1, 1, 1), torch.tensor([0.75])).item() == pytest.approx(0.9)


@pytest.mark.parametrize("ratio", [0.0, 0.5, 1.0])
def test_silence_gives_no_nan(ratio):
    for other in (tone(500), tone(500, 0)):
        assert mix_waves(tone(500, 0), other, torch.tensor([ratio]), 20_000).isfinite().all()


def test_equation_18():
    shares, logits = torch.tensor([[0.75, 0.25, 0.0]]), torch.tensor([[0.5, 0.25, 0.25]]).log()
    assert SingleLabel().loss(logits, shares).item() == pytest.approx(0.75 * math.log(1.5))
    assert SingleLabel().loss(logits, torch.zeros(1, 2)).item() == pytest.approx(math.log(4))  # background


@pytest.mark.parametrize("task", [SingleLabel(), MultiLabel()])
def test_sharpening_probabilities_is_scaling_logits(task):
    logits = torch.tensor([[1.0, -0.5, 0.2, 0.7]])
    found = task.scale_logits(task.activate(logits)[:, :3].numpy(), 1.8)
    assert found == pytest.approx(task.activate(1.8 * logits)[:, :3].numpy(), abs=1e-5)


def test_the_papers_schedule():
    config = load_recipe(TrainRecipe, "ptfmsan").train
    rates = [0.1 * rate_factor(config, (epoch - 0.5) / 2000) for epoch in (1, 10, 11, 600, 601, 1201, 1801)]
    assert rates == pytest.approx([0.01, 0.01, 0.1, 0.1, 0.01, 0.001, 0.0001])


def batches(data, recipe, *settings):
    plan = make_plan(load_recipe(TrainRecipe, str(recipe), settings=settings), Store.open(data))
    torch.manual_seed(0)
    return plan, Batches(plan, load_features(plan, data, CPU, Meter()), 1, CPU)


def test_mixtures_hold_two_different_classes_in_a_uniform_ratio(data):
    waves, shares = batches(data, "ptfmsan")[1].draw(200)
    assert waves.shape == (200, 30_225, 1)
    assert ((shares > 0).sum(1) == 2).all()
    assert shares.sum(1) == pytest.approx(1)
    assert shares.amax(1).mean() == pytest.approx(0.75, abs=0.03)


def test_an_unstretched_crop_is_a_piece_of_its_clip_among_zeros(data):
    plan, source = batches(data, "ptfmsan", "augment.mix=0", "augment.stretch=1", "augment.gain_db=0")
    waves, shares = source.draw(30)
    # Clips last 20,000 samples, and half a window of zeros lies at each end.
    assert all(15_000 <= wave.count_nonzero() <= 20_002 for wave in waves)
    peaks = torch.fft.rfft(waves[shares[:, plan.store.classes.index("beep")] == 1, :, 0]).abs().argmax(1)
    assert all(2450 < hz < 3050 for hz in peaks * 20_000 / 30_225)


def test_a_frame_is_labelled_with_the_sounds_that_are_active_in_it():
    first, second, background = torch.full((3, 1, 80, 1), 1e-6)
    first[0, :30], second[0, 20:50], second[0, 70:], background[0] = 1, 1, 1e-4, 1e-3
    targets = frame_targets([(first, torch.eye(2)[:1]), (second, torch.eye(2)[1:])], 8, background)[0]
    expected = [[1, 0]] * 2 + [[0.5, 0.5]] + [[0, 1]] * 2 + [[0, 0]] * 3
    assert targets.numpy() == pytest.approx(torch.tensor(expected).numpy())


def test_the_sampler_draws_every_training_clip_and_no_test_clip(data):
    plan, source = batches(data, TINY)
    first = source.sampler.labelled(2000)
    for ranks in (first, source.sampler.of_another_class(first)):
        drawn = set(source.sampler.segments(ranks).tolist())
        assert drawn == {index for index, segment in enumerate(plan.store.segments) if segment.fold != 1}
