import copy
import itertools

import pytest
import torch

from esc_cli.errors import UsageError
from esc_cli.models import dynamic
from esc_cli.models.build import build_body, count_parameters
from esc_cli.models.dynamic import AXES, dynamic_layer
from esc_cli.models.familiarity import Familiarity
from esc_cli.models.frontends import MelPower, _mel_filters
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.schema import Dynamic, Frontend, TrainRecipe
from esc_cli.training.features import clip_features
from tests import sounds
from tests.literal import make_literal


def assert_same_outputs_and_gradients(folded, inputs):
    folded = folded.double()
    for parameter in folded.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)  # so that α is uneven, and no bias is zero
    literal = make_literal(copy.deepcopy(folded))
    results = []
    for network in (folded, literal):
        given = inputs.double().requires_grad_()
        torch.manual_seed(0)
        output = network(given)
        output.sin().sum().backward()
        results.append([output, given.grad, *(parameter.grad for parameter in network.parameters())])
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(
    ("attention", "branches", "multi_scale"),
    list(itertools.product(["classic", "per_position", "improved"], AXES, [True, False])),
)
def test_every_dynamic_layer_follows_its_equations(attention, branches, multi_scale):
    torch.manual_seed(0)
    config = Dynamic(attention=attention, branches=branches, multi_scale=multi_scale, kernels=3)
    assert_same_outputs_and_gradients(torch.nn.Sequential(dynamic_layer(6, 8, config)), torch.randn(3, 6, 5, 9))


@pytest.mark.parametrize("branches", AXES)
def test_the_form_that_a_gpu_compiles_is_exact(branches, monkeypatch):
    monkeypatch.setattr(dynamic, "convolve_per_clip", dynamic.convolve_with_every_basis)
    torch.manual_seed(0)
    layer = dynamic_layer(6, 8, Dynamic(branches=branches))
    assert_same_outputs_and_gradients(torch.nn.Sequential(layer), torch.randn(3, 6, 2, 9))


@pytest.mark.parametrize(("outputs", "bands", "learn_alpha"), [(8, 40, True), (64, 40, True), (64, 4, False)])
def test_each_way_of_convolving_per_clip_is_exact(outputs, bands, learn_alpha):
    torch.manual_seed(0)
    layer = dynamic_layer(4, outputs, Dynamic(learn_alpha=learn_alpha))
    assert_same_outputs_and_gradients(torch.nn.Sequential(layer), torch.randn(2, 4, bands, 30))


@pytest.mark.parametrize("attention", ["per_position", "improved"])
def test_kernels_larger_than_the_map_are_exact_and_learn_in_bf16(attention):
    torch.manual_seed(0)
    layer, maps = dynamic_layer(128, 128, Dynamic(attention=attention)), torch.randn(8, 128, 2, 4)  # a fifth block's
    gradients = []
    for is_bf16 in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bf16):
            output = layer(maps.contiguous(memory_format=torch.channels_last))
        gradients.append(torch.autograd.grad(output.float().square().sum(), layer.bases[-1])[0])
    assert (gradients[1] - gradients[0]).norm() < 0.03 * gradients[0].norm()
    small = dynamic_layer(6, 8, Dynamic(attention=attention))
    assert_same_outputs_and_gradients(torch.nn.Sequential(small), torch.randn(3, 6, 2, 3))


def test_whole_folded_ptfmsan_is_the_literal_one():
    torch.manual_seed(0)
    recipe = load_recipe(TrainRecipe, "ptfmsan", settings=["model.dropout=0"])
    assert_same_outputs_and_gradients(build_body(recipe, 20_000, 50), torch.randn(2, 14_000, 1))


def test_ptfmsan_has_the_papers_size():
    assert 3.6e6 <= count_parameters(build_body(load_recipe(TrainRecipe, "ptfmsan"), 20_000, 50)) <= 3.8e6


def test_cnn8_at_acdnets_widths_has_acdnets_published_size():
    recipe = load_recipe(TrainRecipe, "cnn8", settings=["model.widths=[64, 128, 256, 512]"])
    assert count_parameters(build_body(recipe, 20_000, 50)) == 4_735_378


def test_mel_power_is_torchaudios():
    from torchaudio.transforms import MelSpectrogram

    samples = torch.from_numpy(sounds.make("knock"))
    expected = MelSpectrogram(16_000, 640, hop_length=320, f_min=30, n_mels=64, center=False)(samples).T
    found = MelPower(Frontend(bands=64, frame=640, hop=320), 16_000, 8000)(samples[None])[0]
    # The lowest bands differ on purpose: each frame's mean is removed.
    torch.testing.assert_close(found[:, 8:], expected[:, 8:], rtol=0.02, atol=1e-3)


@pytest.mark.parametrize(("frame", "hop"), [(32, 16), (32, 64), (33, 8), (48, 16), (400, 160), (510, 170), (1103, 441)])
def test_mel_power_is_the_ffts_at_any_frame_and_hop(frame, hop):
    samples = torch.randn(2, frame + 3 * hop + 7) + 0.3
    frames = samples.double().unfold(1, frame, hop)
    spectra = torch.fft.rfft((frames - frames.mean(2, keepdim=True)) * torch.hann_window(frame))
    expected = spectra.abs().square().float() @ _mel_filters(frame // 2 + 1, 16, 16_000, 8000)
    found = MelPower(Frontend(bands=16, frame=frame, hop=hop), 16_000, 8000)(samples)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_frame_with_no_bin_in_the_band_is_refused():
    with pytest.raises(UsageError, match=r"frontend\.frame"):
        MelPower(Frontend(frame=32), 48_000, 1000)


def test_a_crop_of_cached_features_is_what_the_live_front_end_gives():
    frontend, samples = MelPower(Frontend(bands=64, frame=640, hop=320), 16_000, 8000), sounds.make("sweep", seconds=2)
    cached = clip_features(frontend, samples)[10:35]
    live = frontend(torch.from_numpy(samples[3200 : 3200 + 8320])[None])[0]
    torch.testing.assert_close(cached / cached.max(), live / live.max(), rtol=1e-3, atol=1e-8)


def test_what_is_like_no_class_goes_to_the_background():
    torch.manual_seed(0)
    shares = torch.eye(3).repeat(50, 1)
    familiarity = Familiarity(3, 8)
    familiarity.fit(shares @ torch.eye(3, 8) + 0.05 * torch.randn(150, 8), shares)
    sure_of_the_first = torch.tensor([[5.0, 0, 0, -5]] * 2)
    known, strange = torch.eye(8)[0], 0.4 * torch.eye(8)[0] + torch.eye(8)[7]
    assert familiarity(sure_of_the_first, torch.stack([known, strange])).argmax(1).tolist() == [0, 3]
