"""A policy's last layer, for continuous actions, discrete ones with masks, or both."""

import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from torch import nn
from torch.distributions import Categorical, Distribution, Normal

FIRST_STD = 1 / 3  # as in mlagents-learn, so that few values fall outside -1 to 1

Distribution.set_default_validate_args(False)  # on small batches, checking costs more than acting


class ActionHead(nn.Module):
    """It starts at zero, so that the first policy is a random one."""

    def __init__(self, features, space):
        super().__init__()
        kind = "continuous" if isinstance(space, Box) else "discrete"
        parts = dict(space) if isinstance(space, Dict) else {kind: space}
        self.width = parts["continuous"].shape[0] if "continuous" in parts else 0
        self.branches = []
        if (discrete := parts.get("discrete")) is not None:
            self.branches = np.ravel(discrete.nvec if discrete.shape else discrete.n).tolist()
        self.mean = nn.Linear(features, self.width) if self.width else None
        self.logits = nn.Linear(features, sum(self.branches)) if self.branches else None
        for weights in self.parameters():
            nn.init.zeros_(weights)
        self.log_std = nn.Parameter(torch.full((self.width,), FIRST_STD).log())

    def forward(self, features, mask):
        """A Normal, and a Categorical for each branch, in the form that `onnx.export` takes."""
        policy = {}
        if self.width:
            policy["continuous"] = Normal(self.mean(features), self.log_std.exp())
        if self.branches:
            allowed = torch.as_tensor(mask, device=features.device)
            logits = self.logits(features).masked_fill(~allowed, -1e8)
            policy["discrete"] = [Categorical(logits=x) for x in logits.split(self.branches, 1)]
        return policy


def sample(policy):
    """Actions, in the form of the env's action space."""
    actions = {}
    if "continuous" in policy:
        actions["continuous"] = policy["continuous"].rsample().clamp(-1, 1)
    if "discrete" in policy:
        actions["discrete"] = torch.stack([x.sample() for x in policy["discrete"]], 1).squeeze(1)
    return actions if len(actions) > 1 else next(iter(actions.values()))


def log_probs(policy, actions):
    """A column for each continuous value and each branch, but for constants that ratios cancel."""
    actions = actions if isinstance(actions, dict) else dict.fromkeys(policy, actions)
    columns = []
    if "continuous" in policy:
        normal, values = policy["continuous"], actions["continuous"]
        z, clipped = (values - normal.mean) / normal.stddev, values.abs() == 1
        column = -0.5 * z * z - normal.stddev.log()
        if clipped.any():  # such a value stands for the whole tail beyond it
            column = torch.where(clipped, torch.special.log_ndtr(-values * z), column)
        columns.append(column)
    if "discrete" in policy:
        picks = actions["discrete"].reshape(-1, len(policy["discrete"])).T
        columns.append(torch.stack(list(map(Categorical.log_prob, policy["discrete"], picks)), 1))
    return torch.cat(columns, 1)


def entropy(policy):
    """As mlagents-learn counts it: the continuous values' mean, plus the branches' sum."""
    total = sum(branch.entropy().mean() for branch in policy.get("discrete", []))
    return total + policy["continuous"].entropy().mean() if "continuous" in policy else total
