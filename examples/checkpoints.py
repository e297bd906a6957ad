"""What lets a training example be watched and resumed: a TensorBoard log, and checkpoints."""

import os
import pickle
from pathlib import Path

import torch
from earlier_runs import set_aside

from unitybridge import UsageError
from unitybridge.torch import ReplayBuffer


def add_flags(parser, *, every):
    parser.add_argument("--logdir", type=Path, help="write the env's metrics here, for TensorBoard")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in --out")
    parser.add_argument(
        "--save-every", type=int, default=every, metavar="STEPS", help="steps between checkpoints"
    )
    return parser


class Checkpoints:
    """Keeps the newest checkpoint in the folder `--out`. A kill at any moment leaves it whole.

    Attributes:
        step: the step of the newest checkpoint, and 0 before there is one.
        progress: the dict of plain values that was saved with the one that this run resumed from.
    """

    def __init__(self, args):
        args.out.mkdir(parents=True, exist_ok=True)
        self.path, self.every = args.out / "checkpoint.pt", args.save_every
        self.saved, self.parts, self.buffer, self.writer = {}, {}, None, None
        if args.resume and self.path.exists():
            try:
                self.saved = torch.load(self.path, "cpu", weights_only=True)
                print(f"resuming at step {self.saved['step']}")
            except (OSError, EOFError, KeyError, RuntimeError, pickle.UnpicklingError):
                raise SystemExit(f"{self.path} is no checkpoint. Leave --resume out.") from None
        else:
            if args.resume:
                print(f"starting afresh, since there is no {self.path}")
            set_aside(args.out, args.logdir)
        self.step, self.progress = self.saved.get("step", 0), self.saved.get("progress", {})
        if args.logdir:
            from torch.utils.tensorboard import SummaryWriter

            # purge_step hides what a killed run had logged after its last checkpoint.
            self.writer = SummaryWriter(args.logdir, purge_step=self.step + 1)

    def keep(self, **parts):
        """Save these networks and optimizers from now on. A resumed run loads them here."""
        self.parts |= parts
        if self.saved:
            try:
                for name, part in parts.items():
                    part.load_state_dict(self.saved["parts"][name])
            except (KeyError, RuntimeError, ValueError) as error:
                raise SystemExit(
                    f"{self.path} is of another run. Use that run's flags and scene.\n{error}"
                ) from None
            torch.set_rng_state(self.saved["random"])

    def keep_buffer(self, buffer, device=None):
        """Save a replay buffer from now on: this one, or in a resumed run the one returned."""
        self.buffer = buffer
        if self.saved:
            try:
                self.buffer = ReplayBuffer.load(self.buffer_path(self.step), device=device)
            except UsageError as error:
                raise SystemExit(str(error)) from None
        return self.buffer

    def buffer_path(self, step):
        return self.path.with_name(f"buffer-{step}.npz")

    def log(self, step, env):
        if self.writer:
            for name, value in env.metrics().items():
                self.writer.add_scalar(name, value, step)

    def is_due(self, step):
        return step >= self.step + self.every

    def save(self, step, **progress):
        if self.writer:
            self.writer.flush()
        # The buffer's file is named by the step, so the older checkpoint keeps its own meanwhile.
        if self.buffer is not None:
            self.buffer.save(self.buffer_path(step))
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        state = {"step": step, "progress": progress, "parts": parts}
        draft = self.path.with_suffix(".new")
        with draft.open("wb") as file:
            torch.save(state | {"random": torch.get_rng_state()}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)
        self.step = step
        for path in self.path.parent.glob("buffer-*.npz"):
            if path != self.buffer_path(step) and path.stem.removeprefix("buffer-").isdigit():
                path.unlink()

    def close(self):
        if self.writer:
            self.writer.close()
