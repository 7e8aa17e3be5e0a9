"""Synthetic speech, noise and music for tests and benchmarks, as 16 kHz mono int16.

`python -m harness.speech "Some words" talk.mp4` gives a sample video a voice.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

RATE = 16_000
VOICES = ("slt", "rms", "awb", "kal16")  # of FFmpeg's flite filter
PCM = ["-f", "s16le", "-ar", str(RATE), "-ac", "1"]
CAT = Path(__file__).parent.parent / "samples" / "cat.mp4"
_USUAL_LEVEL = 2000  # root mean square


def speak(text: str, voice: str = VOICES[0]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:  # a file needs no escaping for the filter
        Path(folder, "text").write_text(text, "ascii", errors="ignore")
        source = ["-f", "lavfi", "-i", f"flite=textfile=text:voice={voice}"]
        command = ["ffmpeg", "-v", "error", "-nostdin", *source, *PCM, "-"]
        return np.frombuffer(subprocess.check_output(command, cwd=folder), np.int16)


def noise(seconds: float, random: np.random.Generator, slope: float = 1) -> np.ndarray:
    """Power falls as frequency ** -slope: 0 is white, 1 pink and 2 brown."""
    white = random.standard_normal(round(seconds * RATE))
    hertz = np.fft.rfftfreq(len(white), 1 / RATE).clip(20)
    return _at_usual_level(np.fft.irfft(np.fft.rfft(white) * hertz ** (-slope / 2), len(white)))


def music(seconds: float, random: np.random.Generator) -> np.ndarray:
    """Bass, chords, a tune with vibrato, and a drum, in a random key, tempo and timbre."""
    time = np.arange(round(seconds * RATE)) / RATE
    beats = time * random.uniform(1.2, 3)
    scale_hertz = random.uniform(55, 110) * 2 ** (np.array([0, 2, 4, 7, 9]) / 12)
    vibrato = 1 + 0.01 * np.sin(2 * np.pi * 5.5 * time)
    sound = random.standard_normal(len(time)) * np.exp(-25 * (beats % 1))
    for octave, notes_per_beat in [(1, 1), (2, 0.25), (4, 0.25), (4, 2)]:
        note, age = np.divmod(beats * notes_per_beat, 1)
        hertz = octave * random.choice(scale_hertz, int(note[-1]) + 1)[note.astype(int)]
        phase = 2 * np.pi * np.cumsum(hertz * vibrato) / RATE
        tone = sum(random.random() * np.sin(n * phase) / n for n in range(1, 8))
        sound += tone * np.exp(-random.uniform(0.5, 4) * age)
    return _at_usual_level(sound)


def mix(speech: np.ndarray, background: np.ndarray, snr_db: float) -> np.ndarray:
    background = np.resize(background, len(speech))
    return _at_usual_level(speech / speech.std() * 10 ** (snr_db / 20) + background / _USUAL_LEVEL)


def write_video(path: Path, sound: np.ndarray, picture: Path = CAT) -> Path:
    """The picture repeats for as long as the sound lasts."""
    inputs = ["-stream_loop", "-1", "-i", picture, *PCM, "-i", "-"]
    streams = ["-map", "0:v", "-map", "1:a", "-c:v", "copy", "-t", str(len(sound) / RATE)]
    command = ["ffmpeg", "-v", "error", "-y", *inputs, *streams, path]
    subprocess.run(command, input=sound.tobytes(), check=True)
    return path


def _at_usual_level(sound: np.ndarray) -> np.ndarray:
    return (sound / sound.std() * _USUAL_LEVEL).clip(-32768, 32767).astype(np.int16)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("video", type=Path)
    arguments = parser.parse_args()
    write_video(arguments.video, speak(arguments.text))
