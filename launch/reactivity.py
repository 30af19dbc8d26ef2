"""Train a model of chemical reactivity on measured profiles, or with --from fine-tune one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from barnacle import weights
from barnacle.datasets.public import PROFILES, VALIDATION_PROFILES, found
from barnacle.reactivity.config import MODEL_FILE, PRESETS, ReactivityConfig
from launch import defaults
from launch.command import Command
from launch.plan import TrainingPlan
from launch.stage import Needs, Stage

_FOLDING_FOLDER = "folding"


def resolve(config: ReactivityConfig, rehearsal: bool) -> ReactivityConfig:
    if config.reads_corpus:
        corpus = config.corpus or defaults.corpus(rehearsal)
        config = replace(config, corpus=corpus, exclude=defaults.excluded(*config.exclude))
    if config.train:
        return config
    valid = config.valid or (found(VALIDATION_PROFILES) if found(PROFILES) else ())
    return replace(config, train=defaults.profiles(rehearsal), valid=valid)


def stages(config: ReactivityConfig, folder: Path) -> list[Stage]:
    module, training, chain = "barnacle.reactivity.run", config.training, []
    if steps := config.folding.steps:
        own, function = folder / _FOLDING_FOLDER, "barnacle.reactivity.folding_run:fit_folding"
        chain.append(Stage("folding", function, config, own, distributed=False, needs=Needs.of_training(steps)))
        config = replace(config, folding=replace(config.folding, network=own, steps=0))
    preparing = Needs(gpu=config.guide != "folding" and not config.encoder.plain)  # it cannot save half-way
    return [
        *chain,
        Stage("prepare", f"{module}:prepare_data", config, folder / "data", distributed=False, needs=preparing),
        Stage(
            "reactivity",
            f"{module}:fit_reactivity",
            config,
            folder,
            cpu_ranks=training.packs_per_step,
            needs=Needs.of_training(training.steps),
        ),
    ]


def plan_training(config: ReactivityConfig) -> dict[str, TrainingPlan]:
    """A new encoder is counted with outputs for 2A3 and DMS, since the training files are not read."""
    from barnacle.reactivity.ensemble import Ensemble
    from barnacle.reactivity.model import ReactivityModel
    from barnacle.rna.probing import DEFAULT_REAGENTS

    if config.start_from:
        encoder = ReactivityModel.load(config.start_from).encoder
    else:
        prior_count = 1 + bool(config.backbone or config.guide == "backbone")
        encoder = Ensemble.of(config.encoder, len(DEFAULT_REAGENTS), prior_count)
    return {"reactivity": TrainingPlan(encoder, config.training)}


class _ReactivityCommand(Command[ReactivityConfig]):
    def expand_arguments(self, arguments: Sequence[str]) -> list[str]:
        words = super().expand_arguments(arguments)
        return [
            str(weights.FOLDER / MODEL_FILE) if (option, word) == ("--start-from", "shipped") else word
            for option, word in pairwise(["", *words])
        ]

    def choose_preset(self, arguments: Sequence[str], has_gpus: bool | None) -> str:
        return "finetune" if "--start-from" in arguments else super().choose_preset(arguments, has_gpus)


COMMAND = _ReactivityCommand(
    "reactivity",
    __doc__,
    PRESETS,
    resolve,
    stages,
    common=("train", "valid", "start_from", "training.steps", "training.learning_rate", "data.as_2a3"),
    family_lists=lambda config: config.exclude,
    on_growth=lambda _, folder: [folder / _FOLDING_FOLDER, folder / "data"],
    plan_training=plan_training,
    aliases={"--from": "--start-from"},
)

if __name__ == "__main__":
    COMMAND.main()
