import argparse

import torch
from shared import generate_dataset, save_reference
from torch import distributed

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--nesterov", action=argparse.BooleanOptionalAction, default=True)
args = parser.parse_args()
distributed.init_process_group("gloo")
x, y = (torch.tensor(part)[distributed.get_rank() :: 2] for part in generate_dataset())
model, scores = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 2)), []
optimizer = torch.optim.SGD(model.parameters(), args.lr, 0.9, nesterov=args.nesterov)
for epoch in range(1, 7):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x[:96]), y[:96]).backward()
    optimizer.step()
    loss = torch.nn.functional.cross_entropy(model(x[96:]), y[96:]).detach()
    distributed.all_reduce(loss)
    scores.append(loss.item() / 2)
    print(f"Epoch {epoch}: val_loss={scores[-1]}")
if distributed.get_rank() == 0:
    save_reference(scores, **vars(args))
distributed.destroy_process_group()
