"""Writes samples for the three models that quantization is measured on.

    python benchmarks/quantization_samples.py OUT

Each of OUT/{resnet50,minilm,rec} gets `samples` to calibrate and check on, and `fresh` ones that no
quantizer sees. Needs scikit-image, pillow and transformers.
"""

import random
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import text_images
import transformers
import zoo

COUNT = 32
TOKENS = 32
TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2"


def sentences() -> list[str]:
    """From the manual that ships with Python."""
    found = re.findall(r"[A-Z][a-z][A-Za-z ,\n-]{40,200}\.", " ".join(topics.values()))
    unique = sorted({" ".join(sentence.split()) for sentence in found})
    return random.Random(0).sample(unique, 4 * COUNT)


def main(folder: Path) -> None:
    texts, photos = sentences(), zoo.photographs(2 * COUNT)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    text_images.LINES[:] = [text[:21] for text in texts]
    lines = text_images.lines(2 * COUNT)
    order = np.random.default_rng(0).permutation(2 * COUNT)  # the photographs come in turns
    for index in range(2 * COUNT):
        pair = texts[2 * index : 2 * index + 2]
        tokens = tokenizer(pair, padding="max_length", truncation=True, max_length=TOKENS)
        for name, sample in [
            ("resnet50", {"x": photos[order[index]][None]}),
            ("minilm", dict(tokens)),
            ("rec", {"x": lines[index][None]}),
        ]:
            path = folder / name / ("samples" if index < COUNT else "fresh") / f"{index:02}.npz"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, **sample)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
