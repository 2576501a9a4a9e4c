"""An ordinary training script, which knows nothing of hpsearch."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--hidden-size", type=int, default=64)
parser.add_argument("--weight-decay", type=float, default=0.0)
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

torch.manual_seed(args.seed)
pixels, digits = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
model = nn.Sequential(nn.Linear(64, args.hidden_size), nn.ReLU(), nn.Linear(args.hidden_size, 10))
optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, weight_decay=args.weight_decay)
for epoch in range(args.epochs):
    for batch in torch.randperm(1400).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        logits = model(x[1400:])
    accuracy = (logits.argmax(1) == y[1400:]).float().mean()
    print(
        f"Epoch {epoch}  Validation loss: {nn.functional.cross_entropy(logits, y[1400:]):.4f}  accuracy: {accuracy:.1%}"
    )
