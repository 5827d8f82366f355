"""Recipes that a CUDA graph would get wrong, and background jobs that go wrong."""

import itertools
import os
import random
import signal
import time

import torch
from torch import nn
from torch.nn import functional

from tests.runtime.recipes import chain, sgd


class Doing(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.first, self.last, self.act = nn.Linear(192, 8), nn.Linear(8, 4), act
        self.calls = 0

    def forward(self, x):
        return self.last(self.act(self, self.first(x.flatten(1))))


def reading():
    return sgd(Doing(lambda _, x: x / x.abs().max().item()))


def querying():
    """Asking a stream how far it is breaks a capture, though it never waits."""

    def act(_, x):
        torch.cuda.current_stream().query()
        return functional.dropout(x)

    return sgd(Doing(act))


def counting():
    def act(module, x):
        module.calls += 1
        return x / module.calls

    return sgd(Doing(act))


def warming():
    """As `counting`, but with a convolution, so that channels-last is tried on it."""
    recipe = counting()
    return sgd(nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), recipe.model))


def gambling():
    return sgd(Doing(lambda _, x: x * (random.random() < 2)))


def peeking():
    """NumPy reads the values without any operation that a graph could record."""
    return sgd(Doing(lambda _, x: x / torch.from_numpy(x.detach().numpy().std(0))))


def annealing():
    """Its schedule also sets a number that the forward pass uses."""
    now = {}

    def factor(step):
        now["gain"] = 1 + step / 10
        return 1

    return sgd(
        Doing(lambda _, x: x * now.get("gain", 1)),
        schedule=lambda optimizer, _: torch.optim.lr_scheduler.LambdaLR(optimizer, factor),
    )


def lengthening(after):
    recipe, batches = sgd(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, 4, 1))), []

    def collate(items):
        batches.append(None)
        images, labels = torch.utils.data.default_collate(items)
        return images[..., : 8 if len(batches) > after + 1 else 7], labels

    recipe.collate = collate
    recipe.loss = lambda output, target: functional.cross_entropy(output.flatten(1), target)
    return recipe


class Replacing(torch.optim.SGD):
    """It gives the weights new memory from its fifth step on."""

    steps = 0

    def step(self):
        super().step()
        self.steps += 1
        for weight in self.param_groups[0]["params"] if self.steps >= 5 else []:
            weight.data = weight.data * 0.9


def replacing():
    recipe = sgd(Doing(lambda _, x: x))
    recipe.optimizer = Replacing(recipe.model.parameters(), 0.1)
    return recipe


def sparse():
    model = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Flatten(), nn.Linear(8, 4)).double()
    recipe = sgd(model, [(torch.randint(9, (2,)), label % 4) for label in range(9)])
    recipe.optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    return recipe


def pausing():
    """Leaves the cores free for a while, in the first step that it shares."""
    recipe, calls = chain(), itertools.count(1)

    def loss(output, target):
        if next(calls) == 5:
            time.sleep(4)
        return functional.cross_entropy(output, target)

    recipe.loss = loss
    return recipe


def failing(how, at=0):
    """Goes wrong in its step `at`, or at 0 while it loads."""
    recipe, calls = chain(), itertools.count(1)
    act = {
        "raise": lambda: 1 / 0,
        "exit": lambda: os._exit(0),
        "crash": lambda: os.kill(os.getpid(), signal.SIGSEGV),
        "misname": lambda: setattr(recipe, "description", 7),
        "hang": lambda: time.sleep(600),
    }[how]
    if not at:
        act()

    def loss(output, target):
        if next(calls) == at:
            act()
        return functional.cross_entropy(output, target)

    recipe.loss = loss
    return recipe
