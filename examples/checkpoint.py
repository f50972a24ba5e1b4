"""Trains for five steps, saving in the background, and resumes from the checkpoint if it exists."""

import os
import sys

import torch
import warpway

if len(sys.argv) != 2:
    sys.exit("Usage: checkpoint.py FILE.safetensors")
path = sys.argv[1]
device = "cuda" if torch.cuda.is_available() else "cpu"

model = torch.nn.Linear(64, 64, device=device)
step = torch.tensor(0)
state = {**model.state_dict(), "step": step}
if os.path.exists(path):
    warpway.load_into(state, path)

saving = None
for _ in range(5):
    loss = model(torch.ones(64, device=device)).square().mean()
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad
    model.zero_grad()
    step += 1
    print(f"step {step.item()}: loss {loss.item():.6f}")
    if saving:
        saving.result()
    saving = warpway.save_async(state, path)  # the next step may change the tensors at once
saving.result()
