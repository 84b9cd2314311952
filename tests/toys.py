"""Small learners and episodes in double precision."""

import torch
import torch.nn.functional as F

import mcl
from mcl.encoders.convnets import Conv4
from mcl_tasks.classification.episodes import cross_entropy
from mcl_tasks.regression.sinusoid import squared_error

TASKS, WAYS = 3, 3


def toy(method, domain, *, shots=2, outputs=1, shake=0.2, **options):
    """A learner in eval mode, a support and a query. `domain` is "values", "classes" or "maps"."""
    torch.manual_seed(0)
    shape = (16, 16, 2) if domain == "maps" else (2,)
    spec = mcl.Spec(
        kind="values" if domain == "values" else "classes",
        encoder=lambda extra: Conv4(2, 4) if domain == "maps" else mcl.MLP([2 + extra, 6], torch.tanh),
        features=(2, 2, 4) if domain == "maps" else (6,),
        outputs=outputs if domain == "values" else WAYS,
        loss=squared_error if domain == "values" else cross_entropy,
        context=3,
        shots=shots,
    )
    learner = mcl.METHODS[method](spec, **options).double().eval()
    with torch.no_grad():  # Special starting values, such as zeros, would hide mistakes.
        for weight in learner.parameters():
            weight += shake * torch.randn_like(weight)

    def examples(each):
        x = torch.randn(TASKS, WAYS * each, *shape).double()
        labels = torch.stack([torch.randperm(WAYS * each) % WAYS for _ in range(TASKS)])
        y = torch.randn(TASKS, WAYS * each, 1) if domain == "values" else F.one_hot(labels)
        return mcl.Examples.unpadded(x, y.double())

    return learner, examples(shots), examples(2)
