"""The built-in MLP in PyTorch, optimized for speed: it uses fused Adam, no DataLoader and one thread."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

EPOCH_COUNT = 27
torch.set_num_threads(1)
torch.set_flush_denormal(True)


@cache
def load_split() -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Return the standardized features and the labels of each subset in the directory `$RACE_SPLIT`."""
    directory = Path(os.environ["RACE_SPLIT"])
    subsets = {subset: dict(np.load(directory / f"{subset}.npz")) for subset in ("train", "validation", "test")}
    mean, std = subsets["train"]["X"].mean(0), subsets["train"]["X"].std(0)
    std[std == 0] = 1
    return {
        subset: (torch.from_numpy((arrays["X"] - mean) / std), torch.from_numpy(arrays["y"]))
        for subset, arrays in subsets.items()
    }


def build_model(hidden_units: int, layer_count: int) -> nn.Sequential:
    features, labels = load_split()["train"]
    model, width = nn.Sequential(), features.shape[1]
    for _ in range(layer_count):
        model.append(nn.Linear(width, hidden_units, bias=False))
        model.append(nn.BatchNorm1d(hidden_units, eps=1e-8))
        model.append(nn.ReLU(inplace=True))
        width = hidden_units
    return model.append(nn.Linear(width, int(labels.max()) + 1))


def train_model(
    model: nn.Sequential, learning_rate: float, beta1: float, batch_size: int, lr_decay: float, weight_decay: float
) -> Iterator[float]:
    """Train `model` for `EPOCH_COUNT` epochs, and yield the validation loss after each epoch."""
    features, labels = load_split()["train"]
    parameter_groups = [
        {"params": [tensor for tensor in model.parameters() if tensor.ndim == 2], "weight_decay": weight_decay},
        {"params": [tensor for tensor in model.parameters() if tensor.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(parameter_groups, betas=(beta1, 0.999), fused=True)
    for epoch in range(EPOCH_COUNT):
        for group in optimizer.param_groups:
            group["lr"] = learning_rate / (1 + lr_decay * epoch)
        permutation = torch.randperm(len(labels))
        model.train()
        for x, y in zip(features[permutation].split(batch_size), labels[permutation].split(batch_size), strict=True):
            if len(y) > 1:
                optimizer.zero_grad()
                cross_entropy(model(x), y).backward()
                optimizer.step()
        model.eval()
        with torch.inference_mode():
            loss = cross_entropy(model(load_split()["validation"][0]), load_split()["validation"][1])
        yield float(loss)


def compute_test_accuracy(model: nn.Sequential) -> float:
    features, labels = load_split()["test"]
    with torch.inference_mode():
        return float((model.eval()(features).argmax(1) == labels).float().mean())
