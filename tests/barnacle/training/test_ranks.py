from dataclasses import replace
from functools import partial

import torch
from support import CPU, on_two_ranks

from barnacle.datasets.corpus import Corpus
from barnacle.pretrain import contrastive
from barnacle.pretrain.config import PRESETS, BootstrappingConfig, JigsawConfig
from barnacle.pretrain.objective import PretrainObjective
from barnacle.pretrain.run import split_corpus
from barnacle.training.batches import Cursor, Sampler
from barnacle.training.config import Runtime
from barnacle.training.trainer import Meter, Trainer
from barnacle.training.world import World

DEBUG = PRESETS["debug"]


def gradient(config, corpus, world):
    torch.manual_seed(0)
    objective, data = PretrainObjective(config, world), split_corpus(Corpus(corpus), config)[0]
    feed = Sampler(data, 0, world.rank, world.size, static=False)
    packs = next(feed.steps(Cursor(), config.training.packs_per_step))
    stepper = Trainer(objective, config.training, Runtime(), world)
    stepper.accumulate(feed[packs].microbatches, Meter())
    return torch.cat([parameter.grad.flatten() for parameter in stepper.parameters])


def contrastive_gradient(world):
    vectors = (
        torch.randn(8, 5, generator=torch.Generator().manual_seed(0)).chunk(world.size)[world.rank].requires_grad_()
    )
    families = torch.tensor([0, 0, 0, -1, 1, 1, 2, 2]).chunk(world.size)[world.rank]
    return torch.autograd.grad(contrastive.sums(vectors, families, 0.1, world)["loss"], vectors)[0]


def test_two_ranks_give_the_gradient_of_one(backbone, tmp_path):
    training = replace(DEBUG.training, packs_per_step=3)
    config = replace(DEBUG, training=training, jigsaw=JigsawConfig(0.5), bootstrapping=BootstrappingConfig(2))
    step = partial(gradient, config, backbone / "corpus.h5")
    torch.testing.assert_close(on_two_ranks(step, tmp_path), [step(World(CPU))] * 2)


def test_rows_are_contrasted_across_ranks(tmp_path):
    torch.testing.assert_close(
        torch.cat(on_two_ranks(contrastive_gradient, tmp_path)), contrastive_gradient(World(CPU))
    )
