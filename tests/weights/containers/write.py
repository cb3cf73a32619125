"""Writes the files beside it, one for each container in which weights are published. Needs PyTorch."""

import argparse
import pathlib
from unittest import mock

import numpy as np
import torch

HERE = pathlib.Path(__file__).parent


class OldTensor:
    """Pickles a tensor as PyTorch 0.3 did, which wrote SpyNet's files."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        return torch._utils._rebuild_tensor, (self.tensor.storage(), 0, tuple(self.tensor.shape), self.tensor.stride())


def save(saved, name, *, legacy):
    torch.save(saved, HERE / name, _use_new_zipfile_serialization=not legacy)


model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
model[0].weight.data = torch.arange(24.0).reshape(3, 2, 2, 2)
model[0].bias.data = torch.arange(10.0)[4::2]  # a view, with an offset and a stride
model[1].weight.data = torch.tensor([0.5, 1.5, 2.5])
optimizer = torch.optim.Adam([torch.nn.Parameter(torch.ones(2))])
optimizer.param_groups[0]["params"][0].grad = torch.ones(2)
optimizer.step()
training = {
    "epoch": 3,
    "arch": "tiny",
    "state_dict": model.state_dict(),
    "optimizer_state": optimizer.state_dict(),
    "best_EPE": np.float64(1.25),
    "args": argparse.Namespace(rate=0.1),
}

for container, legacy in (("legacy", True), ("zip", False)):
    save(model.state_dict(), f"bare-{container}.pth", legacy=legacy)
    save(training, f"training-{container}.pth.tar", legacy=legacy)
    with mock.patch("torch.serialization.location_tag", return_value="cuda:1"):
        save(torch.nn.DataParallel(model).state_dict(), f"parallel-cuda-{container}.pth", legacy=legacy)
save(OldTensor(model[0].weight.data), "modelL1_F-1-weight.pth.tar", legacy=True)
save(model.bfloat16().state_dict(), "bfloat16-zip.pth", legacy=False)
