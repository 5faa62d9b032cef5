"""Exports the benchmark's models to ONNX, each with sample inputs.

    python benchmarks/zoo.py OUT resnet50:1 bert-base:32 [--pretrained]

Needs torch, timm and transformers. Without --pretrained the weights are random but scaled like
trained ones, so that an accuracy check on them means something.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

TIMM = {
    "resnet50": "resnet50.a1_in1k",
    "vit-b16": "vit_base_patch16_224",
    "convnext-t": "convnext_tiny",
    "efficientnet-b0": "efficientnet_b0",
    "swin-t": "swin_tiny_patch4_window7_224",
    "regnety-1.6": "regnety_016",
    "mobilenetv3": "mobilenetv3_large_100",
}
TEXT = {  # the pretrained weights, and the class of the configuration
    "bert-base": ("google-bert/bert-base-uncased", "BertConfig"),
    "distilbert": ("distilbert/distilbert-base-uncased", "DistilBertConfig"),
}
SENTENCE = "The engine computes the same thing as the model, only faster, and the check shows it. "
LENGTH = 128


def photographs(batch: int, size: int = 224) -> np.ndarray:
    """Normalized crops of the photographs that ship with scikit-image."""
    from skimage import data, transform

    random = np.random.default_rng(0)
    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    crops = []
    for index in range(batch):
        photo = photos[index % len(photos)]
        side = int(min(photo.shape[:2]) * random.uniform(0.6, 1))
        top, left = (random.integers(0, extent - side + 1) for extent in photo.shape[:2])
        crops.append(transform.resize(photo[top : top + side, left : left + side], (size, size)))
    images = (np.stack(crops) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), dtype=np.float32)


def make_lifelike(model, *example) -> None:
    """Replaces the zeros and ones of a fresh model, which optimizers would delete."""
    import torch

    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim != 1:
                continue
            if name.endswith("bias"):
                parameter.normal_(0, 0.05)
            elif parameter.abs().max() < 1e-3:  # layer scales and the last norm of a branch
                parameter.uniform_(0.05, 0.2)
            else:
                parameter.uniform_(0.5, 1)
        norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1
        if norms:
            model.train()(*example)
    model.eval()


def vision_model(name: str, batch: int, pretrained: bool, weights: Path | None):
    import timm
    import torch

    model = timm.create_model(TIMM[name], pretrained=pretrained, checkpoint_path=weights).eval()
    size = model.default_cfg["input_size"][-1]
    if not pretrained and not weights:
        make_lifelike(model, torch.from_numpy(photographs(4, size)))
    return model, {"x": photographs(batch, size)}, ["logits"]


def text_model(name: str, batch: int, pretrained: bool):
    import torch
    import transformers

    if pretrained:
        model = transformers.AutoModel.from_pretrained(TEXT[name][0], attn_implementation="eager")
        tokenizer = transformers.AutoTokenizer.from_pretrained(TEXT[name][0])
        tokens = tokenizer([SENTENCE * 9] * batch, truncation=True, max_length=LENGTH)
        ids = np.array(tokens["input_ids"])
    else:
        model = transformers.AutoModel.from_config(
            getattr(transformers, TEXT[name][1])(), attn_implementation="eager"
        )
        make_lifelike(model)
        ids = np.random.default_rng(0).integers(1000, 30000, (batch, LENGTH))
    lengths = np.random.default_rng(0).integers(LENGTH // 2, LENGTH, (batch, 1))
    mask = (np.arange(LENGTH) < lengths).astype(np.int64)

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]

    return Encoder().eval(), {"input_ids": ids * mask, "attention_mask": mask}, ["hidden"]


def export(name: str, batch: int, folder: Path, pretrained: bool, weights: Path | None) -> None:
    """Writes NAME-BATCH.onnx, with static shapes, and NAME-BATCH.npz."""
    import torch

    torch.manual_seed(0)
    if name in TEXT:
        model, inputs, output_names = text_model(name, batch, pretrained)
    else:
        file = next(weights.glob(f"{name}.safetensors"), None) if weights else None
        model, inputs, output_names = vision_model(name, batch, pretrained, file)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            model,
            tuple(torch.from_numpy(value) for value in inputs.values()),
            folder / f"{name}-{batch}.onnx",
            input_names=list(inputs),
            output_names=output_names,
            opset_version=17,
            dynamo=False,
        )
    np.savez(folder / f"{name}-{batch}.npz", **inputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="+", metavar="NAME:BATCH")
    parser.add_argument("--pretrained", action="store_true")
    parser.add_argument("--weights", type=Path, help="a folder with NAME.safetensors, for timm")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for row in arguments.rows:
        model_name, batch_size = row.split(":")
        export(
            model_name, int(batch_size), arguments.folder, arguments.pretrained, arguments.weights
        )
