"""A training run's checkpoint, metrics, curves and progress bar, in its folder."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from torch.profiler import profile
from torch.utils.tensorboard import SummaryWriter

from barnacle.display import progress_bar, say
from barnacle.io.files import replacing, write_whole
from barnacle.io.tensors import read_tensors, under_prefix, with_prefix, write_tensors
from barnacle.training.config import TrainingConfig
from barnacle.training.run_folder import CHECKPOINT_FILE, append_metrics
from barnacle.training.state import Progress, Snapshot

_PARTS = ("model", "optimizers", "best")
CHECKPOINT_DIRECTORY, PROFILE_DIRECTORY = "checkpoints", "profile"
_LOG_FIELDS = {
    "loss": "loss {:.4f}",
    "gradient_norm": "gradient norm {:.3g}",
    "step_seconds": "{:.3g} s/step",
    "tokens_per_second": "{:,.0f} tokens/s",
    "mfu": "MFU {:.1%}",
    "peak_memory_gb": "{:.1f} GB",
}


class FolderJournal(ExitStack):
    """Every rank reads; only the one that `writes` does more."""

    def __init__(self, folder: Path, *, writes: bool) -> None:
        super().__init__()
        self.folder, self.writes = folder, writes

    def load(self) -> Snapshot | None:
        if not (self.folder / CHECKPOINT_FILE).exists():
            return None
        progress, tensors = read_tensors(self.folder / CHECKPOINT_FILE, "checkpoint", Progress)
        return Snapshot(progress, *(under_prefix(part, tensors) for part in _PARTS))

    def begin(self, step: int, schedule: TrainingConfig) -> None:
        if not self.writes:
            return
        self.steps = schedule.steps
        plan = f"{schedule.steps:,} steps of {schedule.packs_per_step} packs"
        say(f"resuming after step {step}, of {plan}" if step else f"training for {plan}")
        self.bar = self.enter_context(progress_bar("training", self.steps))
        # Steps that were logged after the checkpoint are about to be taken again.
        self.curves = self.enter_context(SummaryWriter(str(self.folder / "tensorboard"), purge_step=step + 1))

    def save(self, snapshot: Snapshot, keep_count: int) -> None:
        """Replace the run's checkpoint. With a `keep_count` above 1, also keep copies of that many of the latest."""
        if self.writes:
            parts = (with_prefix(part, getattr(snapshot, part)) for part in _PARTS)
            tensors = {name: tensor for part in parts for name, tensor in part.items()}
            write_tensors(self.folder / CHECKPOINT_FILE, "checkpoint", snapshot.progress, tensors)
            self.curves.flush()
            if keep_count > 1:
                self._archive_checkpoint(snapshot.progress.step, keep_count)

    def save_profile(self, profiler: profile, top_kernels: str) -> None:
        directory = self.folder / PROFILE_DIRECTORY
        write_whole(directory / "kernels.txt", top_kernels.encode())
        profiler.export_chrome_trace(str(directory / "trace.json.gz"))
        say("".join(top_kernels.splitlines(keepends=True)[:12]) + f"the whole profile is in {directory}")

    def _archive_checkpoint(self, step: int, keep_count: int) -> None:
        directory = self.folder / CHECKPOINT_DIRECTORY
        with replacing(directory / f"step-{step:07}.safetensors") as temporary_path:
            shutil.copyfile(self.folder / CHECKPOINT_FILE, temporary_path)
        # By time first: after a rollback, the latest checkpoint does not have the highest step.
        archived = sorted(directory.glob("step-*.safetensors"), key=lambda path: (path.stat().st_mtime_ns, path))
        for path in archived[:-keep_count]:
            path.unlink()

    def record(self, phase: str, step: int, values: dict[str, float]) -> None:
        if not self.writes:
            return
        append_metrics(self.folder, phase, step, self.steps, values)
        for name, value in values.items():
            self.curves.add_scalar(f"{phase}/{name}", value, step)
        if phase == "training":
            self.bar(step, ", ".join(text.format(values[name]) for name, text in _LOG_FIELDS.items() if name in values))
        else:
            shown = (f"{name} {value:.4f}" for name, value in values.items() if name != "cost")
            say(f"step {step}, validation: {', '.join(shown)}")
