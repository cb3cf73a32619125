"""Writes the files beside it, one for each container in which weights are published. Needs PyTorch."""

import argparse
import collections
import datetime
import pathlib
import random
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


class Settings:
    class Inner:
        pass


def save(saved, name, *, legacy):
    # The legacy format would store the source and the path of each module's class.
    with mock.patch("torch.serialization.get_source_lines_and_file", return_value=([], 0, "model.py")):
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

# What training scripts keep beside the weights. The scheduler's state holds a bound method of the scheduler.
scheduler = torch.optim.lr_scheduler.CyclicLR(optimizer, 0.1, 0.2, cycle_momentum=False)
objects = {
    "folder": pathlib.Path("runs/first"),
    "version": torch.__version__,
    "scheduler": scheduler.state_dict() | {"scale_fn": scheduler.get_lr},
    "started": datetime.datetime(2024, 1, 1),
    "best": {pathlib.Path("a.ckpt"): torch.tensor(1.5), torch.float32: {1, 2}},
    "recent": collections.deque([1.0, 2.0]),
    "random": (random.Random(0).getstate(), np.random.RandomState(0).get_state(), np.random.default_rng(0)),
    "names": np.array(["a", None]),
    "settings": Settings.Inner(),
    "criterion": torch.nn.L1Loss(),
    "net": collections.defaultdict(list, torch.compile(torch.nn.DataParallel(model)).state_dict()),
}
save(objects, "objects-zip.pth", legacy=False)
save(objects, "objects-legacy.pth", legacy=True)

PATCH = np.arange(24, dtype=np.float32).reshape(1, 3, 2, 4) / 20
save(PATCH, "array-legacy.pt", legacy=True)
save(np.asfortranarray(PATCH).astype(">f8"), "array-fortran-zip.pt", legacy=False)
torch.save(PATCH, HERE / "array-protocol5-zip.pt", pickle_protocol=5)
tensor = torch.tensor(PATCH, requires_grad=True)
tensor.note = "an attribute changes how it is pickled"
save(tensor, "array-tensor-zip.pt", legacy=False)
save(model, "whole-model-legacy.pt", legacy=True)
save(model.bfloat16().state_dict(), "bfloat16-zip.pth", legacy=False)
