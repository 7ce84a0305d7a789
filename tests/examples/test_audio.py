"""The audio example: its front end, its training, and WAV files as people save them."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from mindspore import Tensor

from examples import audio
from ms_ops.samples import reference

from ..helpers import assert_same, backends_in, figures

pytestmark = pytest.mark.slow


def tone(rate):
    seconds = np.arange(rate // 2) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * seconds) * np.sin(2 * np.pi * seconds)


def test_the_front_end_stays_in_the_graph(graph_mode):
    sound, front_end = audio.generated_sound(), audio.LogMel()
    assert backends_in(audio.LogMel(), Tensor(sound)) == {"native"}
    power = reference.spectrogram(sound, np.hanning(401)[:-1], 400, 160)[:, :-1]
    logs = np.log10(np.maximum(front_end.bank.asnumpy() @ power, 1e-10))
    assert logs.shape == (80, 200)
    assert_same(front_end(Tensor(sound)), (np.maximum(logs, logs.max() - 8) + 4) / 4, 1e-3)


def test_a_quiet_clip_does_not_depend_on_its_batch(mode):
    quiet, loud = audio.generated_sound() * np.float32([[1e-3], [1]])
    together = audio.LogMel()(Tensor(np.stack([quiet, loud])))
    assert_same(together[0], audio.LogMel()(Tensor(quiet)).asnumpy(), 1e-5)


@pytest.mark.parametrize(
    "mode", ["graph", pytest.param("pynative", marks=pytest.mark.exhaustive)], indirect=True
)
def test_a_waveform_is_recovered(run, mode):
    soundfile.write("my tone.wav", tone(8000), 8000)
    before, after = figures(
        r"\d+\.\d+", run("audio", "--wav", "my tone.wav", "--steps", 100, "--mode", mode)
    )
    assert after < before / 5
    assert soundfile.info("output/recovered.wav").duration == 0.5
    assert Path("output/spectrograms.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (44100, 2), (11025, 2)])
def test_any_wav_gives_the_same_samples(subtype, rate, channels):
    soundfile.write("tone.wav", np.tile(tone(rate)[:, None], channels), rate, subtype)
    np.testing.assert_allclose(audio.read_sound(Path("tone.wav")), tone(16000), atol=2e-3)


def test_other_files_get_a_message():
    Path("notes.wav").write_text("not a sound")
    soundfile.write("click.wav", np.ones(10), 16000)
    soundfile.write("nan.wav", np.full(9000, np.nan), 16000, "FLOAT")
    for name, words in (
        ("notes", "cannot be read"),
        ("absent", "no such file"),
        ("click", "too short"),
        ("nan", "not finite"),
    ):
        with pytest.raises(ValueError, match=f"{name}.wav .*{words}"):
            audio.read_sound(Path(f"{name}.wav"))
    Path("bare.raw").write_bytes(bytes(9000))
    with pytest.raises(ValueError, match=r"bare\.raw .*no header"):
        audio.read_sound(Path("bare.raw"))
