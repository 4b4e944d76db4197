"""DETR ResNet-50 on the stills about people, vehicles and animals: `detector_peer.py STILLS.csv`.

The file is one for `stillskip eval`, with a `category` column. It prints one line for each of several thresholds.
"""

import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from stillskip.models import Checkpoint
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

CLASSES = {
    "person": ["person"],
    "vehicle": ["car", "truck", "bus", "motorcycle"],
    "animal": ["bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"],
}
SHORT_SIDE, MEAN, STD = 800, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The checkpoint's backbone is timm's, which needs torchvision. These give its tensors the names of transformers' own.
RENAMES = {
    r"conv_encoder\.model\.conv1": "model.embedder.embedder.convolution",
    r"conv_encoder\.model\.bn1": "model.embedder.embedder.normalization",
    r"conv_encoder\.model\.layer(\d)": lambda found: f"model.encoder.stages.{int(found[1]) - 1}.layers",
    r"\.conv(\d)": lambda found: f".layer.{int(found[1]) - 1}.convolution",
    r"\.bn(\d)": lambda found: f".layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"out_proj": "o_proj",
    r"\.fc(\d)": r".mlp.fc\1",
}


def load_detr() -> DetrForObjectDetection:
    checkpoint = Checkpoint("facebook/detr-resnet-50")
    settings = {key: value for key, value in checkpoint.config.items() if "backbone" not in key}
    model = DetrForObjectDetection(DetrConfig(**settings, backbone_config=ResNetConfig(out_features=["stage4"])))
    tensors = {name: each for name, each in load_file(checkpoint.shards()[0]).items() if "num_batches" not in name}
    for pattern, replacement in RENAMES.items():
        tensors = {re.sub(pattern, replacement, name): each for name, each in tensors.items()}
    model.load_state_dict(tensors)
    return model.eval()


@torch.inference_mode()
def best_scores(model: DetrForObjectDetection, path: Path) -> dict[str, float]:
    picture = Image.open(path).convert("RGB")
    scale = SHORT_SIDE / min(picture.size)
    picture = picture.resize((round(picture.width * scale), round(picture.height * scale)), Image.Resampling.BILINEAR)
    pixels = torch.tensor((np.array(picture) / 255 - MEAN) / STD, dtype=torch.float32).permute(2, 0, 1)
    by_class = model(pixels[None]).logits[0].softmax(1).max(0).values
    return {kind: max(float(by_class[model.config.label2id[name]]) for name in own) for kind, own in CLASSES.items()}


def main() -> None:
    source = Path(sys.argv[1])
    with source.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["category"] in CLASSES]
    model = load_detr()
    scores = {name: best_scores(model, source.parent / name) for name in {row["file"] for row in rows}}
    for threshold in (0.5, 0.7, 0.9):
        figures = {}
        for answer, counted in (("yes", "found"), ("no", "false_alarms")):
            raised = [scores[row["file"]][row["category"]] >= threshold for row in rows if row["answer"] == answer]
            figures[counted] = f"{sum(raised)} of {len(raised)}"
        print(json.dumps({"threshold": threshold} | figures))


if __name__ == "__main__":
    main()
