"""Exports real models that TensorRT refuses or that are hard on a converter, with real inputs.

    python benchmarks/real_exports.py FOLDER [NAME ...]

Needs torch, torchvision, transformers, timm and scikit-image. Writes NAME.onnx and NAME.npz, for
`convtool build NAME.onnx --inputs NAME.npz`.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

TEXTS = [
    "A tensor is an array of numbers with a shape, and an engine turns one into another.",
    "The kettle was still warm.",
]
TEXT_AXES = {0: "batch", 1: "tokens"}


class Chosen(torch.nn.Module):
    """Takes inputs by position, and returns some fields of the model's result."""

    def __init__(self, model, inputs, outputs, **fixed):
        super().__init__()
        self.model, self.inputs, self.outputs, self.fixed = model, inputs, outputs, fixed

    def forward(self, *values):
        result = self.model(**dict(zip(self.inputs, values, strict=True)), **self.fixed)
        return tuple(result[name] for name in self.outputs)


def export(path, model, inputs, outputs, free_axes=None, **fixed):
    torch.onnx.export(
        Chosen(model, list(inputs), outputs, **fixed).eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=free_axes and dict.fromkeys(inputs, free_axes),
        opset_version=17,
        dynamo=False,
    )
    np.savez(path.with_suffix(".npz"), **{name: value.numpy() for name, value in inputs.items()})


def tokens(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))


def detr(path):
    from skimage.data import astronaut

    name = "facebook/detr-resnet-50"
    model = transformers.DetrForObjectDetection.from_pretrained(name)
    pixels = (astronaut() / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    inputs = {"pixel_values": torch.tensor(pixels.transpose(2, 0, 1)[None], dtype=torch.float32)}
    export(path, model, inputs, ["logits", "pred_boxes"], {0: "batch", 2: "height", 3: "width"})


def whisper_encoder(path):
    name = "openai/whisper-tiny"
    seconds = np.arange(5 * 16000) / 16000
    chirp = np.sin(2 * np.pi * (200 + 150 * seconds) * seconds) * np.sin(4 * seconds) ** 2
    extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
    inputs = dict(extract(chirp, sampling_rate=16000, return_tensors="pt"))
    model = transformers.WhisperModel.from_pretrained(name).encoder
    export(path, model, inputs, ["last_hidden_state"], {0: "batch"})


def t5_encoder(path):
    name = "google-t5/t5-small"
    model = transformers.T5EncoderModel.from_pretrained(name)
    export(path, model, tokens(name), ["last_hidden_state"], TEXT_AXES)


def gpt2(path):
    name = "openai-community/gpt2"
    model = transformers.GPT2LMHeadModel.from_pretrained(name)
    export(path, model, tokens(name), ["logits"], TEXT_AXES, use_cache=False)


def minilm_for(path):
    from huggingface_hub import hf_hub_download

    inputs = tokens("sentence-transformers/all-MiniLM-L6-v2")
    np.savez(path.with_suffix(".npz"), **{name: value.numpy() for name, value in inputs.items()})
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_optimized(path):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(minilm_for(path), "bert", 12, 384).save_model_to_file(str(path))


def minilm_quantized(path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(minilm_for(path), path)


def detector(path, name, **options):
    """One of torchvision's, with random weights. It needs --pad-nms."""
    from skimage.data import astronaut
    from torchvision.models import get_model

    torch.manual_seed(0)
    model = get_model(name, weights=None, weights_backbone=None, num_classes=4, **options).eval()
    image = torch.tensor(astronaut()[:320, :320].transpose(2, 0, 1)[None] / 255).float()
    torch.onnx.export(model, (image,), path, input_names=["image"], opset_version=17, dynamo=False)
    np.savez(path.with_suffix(".npz"), image=image.numpy())


def ssdlite(path):
    detector(path, "ssdlite320_mobilenet_v3_large")


def retinanet(path):
    detector(path, "retinanet_resnet50_fpn", min_size=320, max_size=320, score_thresh=0.0)


def faster_rcnn(path):
    detector(path, "fasterrcnn_mobilenet_v3_large_320_fpn")


MODELS = [detr, whisper_encoder, t5_encoder, gpt2, minilm_optimized, minilm_quantized]
MODELS += [ssdlite, retinanet, faster_rcnn]

if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for make in MODELS:
        if make.__name__ in names or not names:
            make(Path(folder, f"{make.__name__}.onnx"))
