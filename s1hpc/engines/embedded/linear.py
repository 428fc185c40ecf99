"""Quicker linear layers for a CPU, where a call costs about as much as a small product does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

SIBLINGS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
"""Layers of one module that take the same input."""


@torch.no_grad()
def speed_up(model: nn.Module) -> None:
    # A list of all modules would keep each old weight alive beside its copy.
    for module in [module for module in model.modules() if type(module) is not nn.Linear]:
        linears = {name: child for name, child in module.named_children() if type(child) is nn.Linear}
        for names in SIBLINGS:
            if linears.keys() >= set(names):
                joint = Joint([linears.pop(name) for name in names])
                for index, name in enumerate(names):
                    setattr(module, name, Part(joint, index))
        for name, linear in linears.items():
            setattr(module, name, Part(Joint([linear]), 0))


class Joint:
    """The product of several layers, computed once for an input."""

    def __init__(self, linears: Sequence[Any]) -> None:
        self._sizes = [linear.out_features for linear in linears]
        weight = linears[0].weight if len(linears) == 1 else torch.cat([linear.weight for linear in linears])
        self._bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
        # torch gives float32 products to MKL, which on AMD CPUs takes up to twice as long as oneDNN.
        onednn = weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        self._weight = weight.detach().to_mkldnn() if onednn else weight
        self._unclaimed: dict[int, Tensor] = {}

    def part(self, inputs: Tensor, index: int) -> Tensor:
        if index not in self._unclaimed:
            self._unclaimed = dict(enumerate(self._product(inputs).split(self._sizes, -1)))
        return self._unclaimed.pop(index)

    def _product(self, inputs: Tensor) -> Tensor:
        if not self._weight.is_mkldnn:
            return nn.functional.linear(inputs, self._weight, self._bias)
        rows = inputs.flatten(0, -2)
        if not len(rows):
            outputs = rows.new_empty(0, len(self._weight))
        elif 8 < len(rows) <= 64:
            # oneDNN repacks its second operand in every call, so that had better be the small one.
            outputs = nn.functional.linear(self._weight, rows.to_mkldnn()).to_dense().T.contiguous()
        else:
            outputs = nn.functional.linear(rows.to_mkldnn(), self._weight).to_dense()
        outputs = outputs.view(*inputs.shape[:-1], len(self._weight))
        return outputs if self._bias is None else outputs.add_(self._bias)


class Part(nn.Module):
    def __init__(self, joint: Joint, index: int) -> None:
        super().__init__()
        self._joint, self._index = joint, index

    def forward(self, inputs: Tensor) -> Tensor:
        return self._joint.part(inputs, self._index)
