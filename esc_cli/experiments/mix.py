"""`esc mix`: mixtures to hear and see, made by the code that training uses."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from esc_cli.audio.decode import Recording
from esc_cli.audio.samples import Samples, join, resample, sounding_span
from esc_cli.audio.spectrum import overview
from esc_cli.audio.write import write_wav
from esc_cli.data.store import find_store
from esc_cli.errors import AudioError, EscError
from esc_cli.files import atomic, file_digest, safe_name
from esc_cli.inference.model_file import class_index
from esc_cli.plots.sounds import Panel, draw_batch, draw_mixtures
from esc_cli.progress import Meter
from esc_cli.recipe.load import load_recipe, save_recipe
from esc_cli.recipe.schema import MixRecipe, TrainRecipe
from esc_cli.runs import RECIPE_FILE, resume_or_refuse
from esc_cli.training.augment import amplitude_share, mix_waves, peak_gain_db
from esc_cli.training.batches import Batches, Cropper
from esc_cli.training.features import features_of_waves, load_features
from esc_cli.training.plan import make_plan

PICTURE_FILE = "mix.png"

_CPU = torch.device("cpu")
_LONGEST_SOURCE_SECONDS = 600
_CROPS_TRIED = 4  # the loudest is shown, as many of training's crops are mostly silence
_SILENT_SHARE = 0.01  # of a source's peak
_BATCH_SHOWN = 16

Written = tuple[str, str]  # a file's name, and what it holds


def mix(recipe: MixRecipe, out: Path, meter: Meter) -> list[Written]:
    recipe = recipe.model_copy(update={"files": tuple(file.resolve() for file in recipe.files)})
    store = None if recipe.files else find_store(recipe.data)
    recipe = recipe.model_copy(update={"data": store and store.folder.resolve()})
    fingerprint = store.fingerprint if store else _fingerprint(recipe.files)

    def changed_inputs(stored: MixRecipe) -> Iterator[str]:
        if stored.provenance.get("data_fingerprint") not in (None, fingerprint):
            yield "  the sounds are not those that it was mixed from"

    is_done = resume_or_refuse(out, recipe, "a mix", changed_inputs) is not None
    torch.manual_seed(recipe.seed)
    with atomic(out.resolve(), keep=not is_done) as folder:
        folder.mkdir()
        written = list(_batch(recipe, recipe.batch, folder, meter) if recipe.batch else _pair(recipe, folder))
        save_recipe(folder / RECIPE_FILE, recipe, data_fingerprint=fingerprint)
        for file, _ in written:
            if is_done and not (out / file).exists():
                (folder / file).replace(out / file)
    return written


def _fingerprint(files: tuple[Path, ...]) -> str:
    digests = (file_digest(file) for file in files if file.is_file())  # decoding says what is wrong with any other
    return hashlib.sha256(bytes.fromhex("".join(digests))).hexdigest()[:16]


def _pair(recipe: MixRecipe, folder: Path) -> Iterator[Written]:
    paper = load_recipe(TrainRecipe, "ptfmsan")
    rate = int(paper.audio.sample_rate)
    names, origins, waves = zip(*_sources(recipe, rate), strict=True)
    crops = _sounding_crops(list(waves), paper)
    gains = peak_gain_db(crops, rate)
    ratios = torch.rand(1) if recipe.ratio is None else torch.tensor([recipe.ratio])
    if recipe.sweep:
        ratios = torch.linspace(0, 1, recipe.sweep)
    mixtures = mix_waves(crops[:1].expand(len(ratios), -1), crops[1:].expand(len(ratios), -1), ratios, rate)

    files = ["source1.wav", "source2.wav"] + [
        f"mixture_r{r:.2f}.wav" if recipe.sweep else "mixture.wav" for r in ratios
    ]
    titles = [f"{origins[side]}: G{side + 1} = {gains[side]:.1f} dB" for side in (0, 1)]
    titles += [f"r = {r:.3f}, p = {p:.3f}" for r, p in zip(ratios, amplitude_share(ratios, *gains), strict=True)]
    panels = []
    for file, title, wave, ratio in zip(files, titles, [*crops, *mixtures], [1.0, 0.0, *ratios.tolist()], strict=True):
        write_wav(folder / file, wave.numpy(), rate)
        label = [(names[0], ratio), (names[1], 1 - ratio)]
        panels.append(Panel(title, overview([wave.numpy()], len(wave), columns=400), label, wave.numpy()))
        yield file, title
    (folder / PICTURE_FILE).write_bytes(draw_mixtures(panels, rate))
    yield PICTURE_FILE, "waveforms, spectrograms and soft labels"


def _sounding_crops(waves: list[Samples], training: TrainRecipe) -> Tensor:
    """[2, samples]. A long source can be so sparse that all of the first crops miss its sound."""
    cropper = Cropper(features_of_waves(waves), training.crop, training.augment.stretch, training.audio.fill, _CPU)
    floors = _SILENT_SHARE * torch.tensor([abs(wave).max() for wave in waves])
    crops, is_silent = torch.zeros(2, training.crop), torch.ones(2, dtype=torch.bool)
    while is_silent.any():
        tried = cropper(torch.tensor([0, 1]).repeat_interleave(_CROPS_TRIED))[..., 0].view(2, _CROPS_TRIED, -1)
        crops[is_silent] = tried[[0, 1], tried.square().sum(2).argmax(1)][is_silent]
        is_silent = crops.abs().amax(1) < floors
    return crops


def _sources(recipe: MixRecipe, rate: int) -> Iterator[tuple[str, str, Samples]]:
    """Each source's class name, where it comes from, and its trimmed samples."""
    for file in recipe.files:
        yield file.stem, file.name, _read(file, rate)
    if recipe.classes:
        store = find_store(recipe.data)
        for name in recipe.classes:
            label = store.classes[class_index(name, store.classes, str(store.folder))]
            members = [segment for segment in store.segments if label in segment.labels]
            segment = members[int(torch.randint(len(members), ()))]
            yield label, segment.file, store.samples(segment, rate)


def _read(file: Path, rate: int) -> Samples:
    try:
        with Recording(file) as recording:
            if (recording.declared_seconds or 0) > _LONGEST_SOURCE_SECONDS:
                raise AudioError(f"is too long to mix: the limit is {_LONGEST_SOURCE_SECONDS // 60} minutes")
            samples = join(resample(recording.blocks(), recording.rate, rate))
        if recording.damage or not samples.any():
            raise AudioError(recording.damage or "is silent")
    except AudioError as error:
        raise EscError(f"{file} {error}") from None
    return samples[sounding_span(samples)]


def _batch(recipe: MixRecipe, training: TrainRecipe, folder: Path, meter: Meter) -> Iterator[Written]:
    plan = make_plan(training, find_store(recipe.data))
    batches = Batches(plan, load_features(plan, folder, _CPU, meter), None, _CPU)
    features, soft_targets = batches.draw(training.train.batch_size)
    panels = []
    for number, index in enumerate(torch.randperm(len(features))[:_BATCH_SHOWN].tolist(), 1):
        shares = zip(plan.store.classes, soft_targets[index].tolist(), strict=True)
        label = [(name, share) for name, share in shares if share > 0]
        title = " + ".join(f"{share:.2f} {name}" for name, share in label) or "background"
        power = features[index].numpy()
        if not batches.is_mel:
            file = f"{number:02}_{safe_name('_'.join(name for name, _ in label))}.wav"
            write_wav(folder / file, power[:, 0], plan.sample_rate)
            power = overview([power[:, 0]], len(power), columns=300)
            yield file, title
        panels.append(Panel(title, power, label))
    (folder / PICTURE_FILE).write_bytes(draw_batch(panels))
    yield PICTURE_FILE, f"{len(panels)} examples from a batch of '{training.name}'"
