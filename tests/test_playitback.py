import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch.nn.utils import parameters_to_vector

from esc_cli.audio.tempo import slowed
from esc_cli.data.store import Store
from esc_cli.export.network import load_whole_model
from esc_cli.inference.explain import segments_of
from esc_cli.inference.scorer import Scorer
from esc_cli.models.build import build_body, count_parameters
from esc_cli.models.frontends import MelPower
from esc_cli.models.playitback.network import rank_loss, true_class_probability
from esc_cli.models.playitback.replay import kept_frames, listen, replay
from esc_cli.progress import Meter
from esc_cli.recipe.load import load_recipe
from esc_cli.recipe.schema import Frontend, TrainRecipe
from esc_cli.tasks import SingleLabel
from esc_cli.training.features import load_features
from esc_cli.training.hardware import Resources, choose_hardware
from esc_cli.training.loop import Trainer
from esc_cli.training.plan import make_plan
from tests import sounds
from tests.conftest import esc, predictions

TINY = Path(__file__).with_name("tiny-playitback.yaml")
WINDOW, EVENT = 20_832, 2400


def hidden_event(label, seed):
    """Noise with 0.15 s of a class somewhere in it, and where that starts."""
    random = np.random.default_rng([seed, sounds.CLASSES.index(label)])
    sound, start = random.normal(0, 0.05, WINDOW).astype(np.float32), int(random.integers(WINDOW - EVENT))
    event = sounds.make(label, seed, EVENT / sounds.RATE)
    sound[start : start + EVENT] += 0.1 * event / event.std()  # 6 dB above the noise, whatever the class
    return sound, start


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("hidden")
    for label in sounds.CLASSES:
        for seed in range(20):
            sounds.save(root / "sounds" / label / f"{seed}.wav", hidden_event(label, seed)[0])
    esc("prepare", root / "sounds", "--out", root / "data")
    esc("train", "--recipe", TINY, "--data", root / "data", "--fold", 1, "--out", root / "run")
    return root / "run"


def body_of(recipe, *settings):
    torch.manual_seed(0)
    return build_body(load_recipe(TrainRecipe, str(recipe), settings=settings), 16_000, 3)


def test_a_replay_spreads_the_kept_segments_in_order_over_the_same_frames():
    kept = torch.tensor([[0.0, 1, 1, 0, 0, 1, 1, 0]])
    times, step = replay(torch.arange(8.0)[None], torch.ones(1, 1), kept)
    assert times[0].tolist() == [0.75, 1.25, 1.75, 2.25, 4.75, 5.25, 5.75, 6.25]
    nested, step = replay(times, step, torch.tensor([[0.0, 0, 0, 0, 1, 1, 0, 0]]))
    assert step.item() == 1 / 8
    assert nested[0].tolist() == pytest.approx(4.5 + (np.arange(8) + 0.5) / 8)


def test_frames_above_the_mean_are_kept_and_a_flat_curve_keeps_all():
    assert kept_frames(torch.tensor([[0.0, 3, 0, 1.5], [1, 1, 1, 1]])).tolist() == [[0, 1, 0, 1], [1, 1, 1, 1]]


def test_a_floor_widens_a_narrow_selection_by_the_next_most_salient_frames():
    saliency = torch.tensor([[0.2, 9, 0, 0.3, 0.1, 0.05], [3, 3.1, 3.2, 3.3, 0, 0.1]])
    assert kept_frames(saliency, 3).tolist() == [[1, 1, 0, 1, 0, 0], [1, 1, 1, 1, 0, 0]]


def test_the_last_replay_of_the_shipped_recipe_holds_a_third_of_the_window():
    body = body_of("playitback-small").eval()
    power = torch.full((1, 365, 128), 1e-6)
    power[:, 100:105] = 1  # a click, which the slots would narrow down to
    with torch.no_grad():
        first, *_, last = body.hear(power)
    assert 0.33 < last.times.diff().median() / first.times.diff().median() < 0.5


def test_each_replay_has_a_hop_one_millisecond_shorter():
    recipe = load_recipe(TrainRecipe, "playitback-small")
    body = build_body(recipe, 16_000, 3)
    assert [hop * recipe.analysis.hop / 16 for hop in body.hops] == pytest.approx([10, 9, 8, 7])


@pytest.mark.parametrize("hop", [160, 144, 128])
def test_a_playback_is_close_to_an_analysis_at_its_own_hop(hop):
    samples = torch.from_numpy(sounds.make("knock"))[None]
    finest, own = (MelPower(Frontend(bands=32, hop=size), 16_000, 8000)(samples) for size in (112, hop))
    heard = listen(finest, torch.arange(own.shape[1])[None] * hop / 112, hop / 112)
    assert (10 * (heard / own).log10()).abs().median() < 0.5


def test_rank_loss_is_the_papers():
    confidences = [torch.tensor([value, 0.9]) for value in (0.6, 0.5, 0.62)]
    expected = (0.05 + 0.6 - 0.5) + (0.05 + 0.6 - 0.62) / 2 + 0  # the last beats the second by over the margin
    assert rank_loss(confidences, 0.05, torch.tensor([True, False])).item() == pytest.approx(expected / 2)
    mixture = true_class_probability(torch.tensor([[0.5, 0.1, 0.4]]), torch.tensor([[0.75, 0.25]]))
    assert mixture.item() == pytest.approx(0.4)


def test_gradients_reach_every_part_the_slots_included():
    body = body_of(TINY)
    body.loss(torch.rand(4, 100, 24) ** 8, torch.eye(3)[[0, 1, 2, 0]], SingleLabel()).backward()
    assert all(parameter.grad is not None for parameter in body.parameters())
    for slots in body.slots:
        layers = (slots.query[1], slots.key[1], slots.value[1], slots.refine[1])
        weights = [slots.start, slots.update.weight_ih, *(layer.weight for layer in layers)]
        assert all(weight.grad.abs().max() > 1e-9 for weight in weights)


def test_what_every_moment_shares_does_not_teach_the_slots():
    body, curves, scores = body_of(TINY), torch.rand(3, 16, 16), torch.rand(3, 16).log_softmax(1)
    told_everywhere = curves + 5 * torch.rand(3, 16, 1)
    losses = [body._slot_loss(each, scores, torch.eye(3)).item() for each in (curves, told_everywhere)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


def test_trained_selection_finds_a_hidden_event_far_more_than_random_selection(trained):
    clips = [hidden_event(label, seed) for label in sounds.CLASSES for seed in range(100, 120)]
    starts = np.array([start for _, start in clips])[:, None]

    def overlap(times):
        return ((times >= starts) & (times < starts + EVENT)).mean()

    scorer = Scorer(trained / "fold1/model.onnx", threads=1)
    learned = np.stack([scorer.outputs(sound)["playback_times"][-1] for sound, _ in clips])
    frontend = load_whole_model(trained / "fold1/model.onnx").frontend
    with torch.no_grad():
        heard = body_of(TINY, "model.playback.selection=random").hear(
            frontend(torch.from_numpy(np.stack([sound for sound, _ in clips])))
        )
    by_chance = overlap(heard[-1].times.numpy() * frontend.hop + frontend.frame / 2)
    assert by_chance < 0.2
    assert overlap(learned) > 4 * by_chance
    # The other two classes fill the event's time; a knock is over in a fifth of it.
    for label in ("beep", "sweep"):
        own = np.repeat(sounds.CLASSES, 20) == label
        assert ((learned >= starts) & (learned < starts + EVENT))[own].mean() > 0.7


@pytest.mark.parametrize("selection", ["learned", "random"])
def test_prediction_is_deterministic(selection):
    body, features = body_of(TINY, f"model.playback.selection={selection}").eval(), torch.rand(2, 100, 24) ** 8
    assert torch.equal(body(features), body(features))


def test_explain_draws_each_playback_and_saves_its_sound(trained):
    scorer = Scorer(trained / "fold1/model.onnx", threads=1)

    def share_of_beep(clip):
        spans = segments_of(scorer.outputs(clip[0])["playback_times"][-1])
        beep = sum(max(0, min(end, clip[1] + EVENT) - max(begin, clip[1])) for begin, end in spans)
        return beep / sum(end - begin for begin, end in spans)

    sound, _ = max((hidden_event("beep", seed) for seed in range(200, 210)), key=share_of_beep)
    sounds.save(Path("beep.wav"), sound)
    assert predictions("--model", trained, "--explain", "beep.wav")[0]["label"] == "beep"
    (folder,) = Path("explained").iterdir()
    assert sorted(path.name for path in folder.iterdir()) == [*(f"playback{n}.wav" for n in (1, 2, 3)), "playbacks.png"]

    def beeping_seconds(number):
        samples, rate = soundfile.read(folder / f"playback{number}.wav")
        assert len(samples) == pytest.approx(WINDOW, abs=200)
        spectra = np.abs(np.fft.rfft(samples[: len(samples) // 160 * 160].reshape(-1, 160)))
        return (spectra[:, 24:32].max(1) > 5).sum() * 160 / rate

    assert beeping_seconds(3) > 2 * beeping_seconds(1) > 0


def test_explain_takes_a_recordings_most_telling_window(trained):
    hiss = sounds.hiss(10, level=0.05)
    sounds.save(Path("night.wav"), np.concatenate([hiss, hidden_event("beep", 300)[0], hiss]))
    predictions("--model", trained, "--classes", "beep", "--explain", "night.wav")
    window, _ = soundfile.read(next(Path("explained").glob("*/playback1.wav")))
    spectrum = np.abs(np.fft.rfft(window))
    assert 2500 <= spectrum.argmax() * sounds.RATE / len(window) <= 3000


def test_explain_is_refused_for_other_models():
    assert "not one" in esc("predict", "--example", "--explain", exit_code=2).stderr
    assert not Path("explained").exists()


def test_slowed_sound_keeps_its_pitch():
    slow = slowed(np.sin(np.arange(4000) * np.pi / 8).astype(np.float32), 16_000, 5)
    assert len(slow) == 20_000
    assert np.abs(np.fft.rfft(slow)).argmax() * 16_000 / len(slow) == pytest.approx(1000, abs=5)


def test_a_playitback_run_evaluates_and_fine_tunes(trained, data):
    assert json.loads(esc("evaluate", trained, "--format", "json").stdout)["accuracy"] > 0.9
    esc("train", "--recipe", "finetune", "--from", trained, "--data", data, "--fold", 1, "--set", "train.epochs=1")
    assert "saliency" in Scorer(next(Path("runs").glob("*/fold1/model.onnx"))).head.outputs


@pytest.mark.parametrize(
    ("encoder", "millions"), [("mvitv2_tiny", 23.3), ("mvitv2_small", 34.0), ("mvitv2_base", 50.5)]
)
def test_the_encoders_have_their_published_sizes(encoder, millions):
    pytest.importorskip("timm")
    with torch.device("meta"):
        body = body_of("playitback-x3", f"model.playback.encoder={encoder}")
    assert count_parameters(body.encoder) / 1e6 == pytest.approx(millions, abs=0.1)


def test_the_full_size_x3_takes_a_training_step_and_predicts():
    pytest.importorskip("timm")
    body, features = body_of("playitback-x3"), torch.rand(1, 140, 128) ** 8
    before = body.slots[0].start.clone()
    body.loss(features, torch.eye(3)[:1], SingleLabel()).backward()
    torch.optim.SGD(body.parameters(), 1).step()
    assert not torch.equal(before, body.slots[0].start)
    with torch.no_grad():
        assert body.eval().explain(features)[1]["playback_logits"].isfinite().sum() == 4 * 3


def test_a_batch_in_parts_takes_the_step_of_the_whole_batch(data, tmp_path):
    pytest.importorskip("timm")
    settings = ["model.playback.encoder=mvitv2_tiny", "model.playback.replays=1", "audio.window=5472"]
    recipe = load_recipe(TrainRecipe, str(TINY), settings=[*settings, "train.optimizer=sgd", "frontend.bands=32"])
    plan, hardware, steps = make_plan(recipe, Store.open(data)), choose_hardware(Resources("cpu"), "fp32"), []
    for most_at_once in (5, 2):
        trainer = Trainer(plan, load_features(plan, data, hardware.device, Meter()), 1, tmp_path, hardware)
        trainer.body.eval().most_at_once = most_at_once  # without dropout, whose draws would differ
        before = parameters_to_vector(trainer.body.decoder.parameters()).detach()
        loss = trainer.step(5, 0.5)
        steps.append((loss, parameters_to_vector(trainer.body.decoder.parameters()).detach() - before))
    assert steps[0][1].abs().max() > 1e-4
    torch.testing.assert_close(*steps, atol=1e-6, rtol=1e-3)


def test_leaving_out_the_rank_loss_changes_nothing_else():
    features, targets = torch.rand(4, 128, 24) ** 8, torch.eye(3)[[0, 1, 2, 0]]

    def loss(*settings):
        return body_of(TINY, *settings).eval().loss(features, targets, SingleLabel()).item()

    heard = (body := body_of(TINY).eval()).hear(features)
    confidences = [true_class_probability(body.classifier(each.embedding).softmax(1), targets) for each in heard]
    ranked = 0.3 * rank_loss(confidences, 0.05, torch.ones(4)).item()
    assert ranked > 0.01 and loss() - loss("model.playback.rank_loss=false") == pytest.approx(ranked, abs=1e-5)
