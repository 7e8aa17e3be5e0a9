"""Makes samples/ from pictures that scikit-image ships. Usage: make_sample.py SKIMAGE_DATA_DIR"""

import sys
from pathlib import Path

import av
from PIL import Image

PICTURES = {"cat": "chelsea.png", "coffee": "coffee.png", "rocket": "rocket.jpg"}
WIDTH, HEIGHT, FPS, FRAMES = 384, 256, 25, 75


def slow_zoom(picture: Image.Image, target: Path) -> None:
    with av.open(target, "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "27"}, width=WIDTH, height=HEIGHT)
        for index in range(FRAMES):
            x, y = (0.06 * index / FRAMES * side for side in picture.size)
            box = (x, y, picture.width - x, picture.height - y)
            frame = av.VideoFrame.from_image(picture.resize((WIDTH, HEIGHT), box=box))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


if __name__ == "__main__":
    for name, file in PICTURES.items():
        picture = Image.open(Path(sys.argv[1], file)).convert("RGB")
        slow_zoom(picture, Path(__file__).parent.parent / "samples" / f"{name}.mp4")
