"""Images of text, normalized as PP-OCR expects. On noise, its outputs are all but zero."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

LINES = [
    "TensorRT engine 2048",
    "Invoice total: 317.50",
    "The quick brown fox",
    "jumps over a lazy dog",
    "Platform 9 departs 14:05",
    "Mixed precision check",
]


def _normalized(images: list[Image.Image]) -> np.ndarray:
    pixels = np.stack([np.asarray(image, np.float32) for image in images])
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) / 127.5 - 1)


def pages(batch: int, height: int = 640, width: int = 640) -> np.ndarray:
    images = [Image.new("RGB", (width, height), (245, 242, 235)) for _ in range(batch)]
    font = ImageFont.load_default(width // 18)
    for index, image in enumerate(images):
        for row, top in enumerate(range(20, height - width // 12, width // 8)):
            text = LINES[(index + row) % len(LINES)]
            ImageDraw.Draw(image).text((15 + 9 * row, top), text, (20, 20, 30), font)
    return _normalized(images)


def lines(batch: int, width: int = 320) -> np.ndarray:
    images = [Image.new("RGB", (width, 48), (245, 242, 235)) for _ in range(batch)]
    font = ImageFont.load_default(27)
    for index, image in enumerate(images):
        ImageDraw.Draw(image).text((4, 8), LINES[index % len(LINES)], (20, 20, 30), font)
    return _normalized(images)
