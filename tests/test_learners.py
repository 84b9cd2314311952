"""One contract, over every method."""

from dataclasses import dataclass

import pytest
import torch

import mcl
from mcl.checks.contract import CHECKS, check_one
from toys import toy

VARIANTS = [("amcl", {"pooling": pooling}) for pooling in ("l2ae", "attention", "max", "min", "max-sum")]
VARIANTS += [(name, {"norm": norm}) for name in ("maml", "l2ae", "relation") for norm in ("support", "batch")]


def kept_by(method, options):
    """L2AE's attention reads the support in order."""
    return [name for name in CHECKS if name != "order" or "l2ae" not in method + str(options)]


@pytest.mark.parametrize("method", mcl.METHODS)
def test_every_method_keeps_the_contract(method):
    mcl.check_learner(method, skip=CHECKS.keys() - kept_by(method, {}))


@pytest.mark.parametrize(("method", "options"), VARIANTS, ids=str)
def test_so_does_every_pooling_and_norm(method, options):
    for name in kept_by(method, options):
        if name != "steps":
            check_one(name, mcl.METHODS[method], "maps", options)


@pytest.mark.parametrize("method", ["amcl", "maml", "l2ae", "relation"])
def test_batch_statistics_are_per_task_while_training(method):
    learner, support, query = toy(method, "maps")
    alone = learner.train()(support.map(lambda tensor: tensor[1:2]))(query.x[1:2])
    torch.testing.assert_close(learner(support)(query.x)[1:2], alone)


def test_batch_statistics_let_queries_affect_each_other():
    learner, support, query = toy("l2ae", "maps", norm="batch")
    assert not torch.allclose(learner(support)(query.x)[:, :2], learner(support)(query.x[:, :2]))


@dataclass(eq=False, repr=False, kw_only=True)
class Faulty(mcl.HeadLearner):
    """A policy that moves by the support's mean reward, with one fault of choice."""

    kinds = ("actions",)
    fault: str = ""

    def build(self):
        self.head = torch.nn.Linear(self.spec.width, self.spec.outputs)
        self.offset = torch.randn(()) if self.fault == "weights" else 0
        self.squash = (lambda x: x.tanh()) if self.fault == "copies" else torch.tanh

    def fit(self, features, support, scope):
        fault, level = self.fault, support.mean(support.reward)
        if fault == "no_grad":
            level = level + torch.autograd.grad(features.sum(), features)[0].mean()
        first = support.reward[:, 0]
        faulty = {"tasks": level - level.mean(), "order": first, "padding": support.reward.mean(1)}
        self.level = level = faulty.get(fault, level)[:, None, None]

        def predict(queries):
            queries = {"gradient": queries.detach(), "queries": queries - queries.mean(1, True)}.get(fault, queries)
            outputs = self.squash(self.head(queries)) * (self.level if fault == "state" else level) + self.offset
            return outputs[..., :1] if fault == "shape" else outputs

        return predict


@pytest.mark.parametrize("fault", [name for name in CHECKS if name not in ("settings", "steps")])
def test_the_checker_names_each_fault_and_its_remedy(fault):
    before = torch.get_rng_state()
    mcl.check_learner(Faulty)
    with pytest.raises(mcl.UserError, match=f"Faulty fails the check '{fault}' on actions") as caught:
        mcl.check_learner(Faulty, fault=fault)
    assert CHECKS[fault].__doc__.split()[-1] in str(caught.value)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.get_default_dtype() == torch.float32


def test_the_checker_finds_a_memory_that_looks_ahead():
    class Clairvoyant(mcl.METHODS["rl2"]):
        def build(self):
            super().build()
            self.context.gru.register_forward_hook(lambda module, inputs, outputs: (outputs[0].flip(1), None))

    with pytest.raises(mcl.UserError, match="'steps' on trials"):
        mcl.check_learner(Clairvoyant)


def test_the_checker_misses_no_decorator_and_no_kind():
    class Undecorated(Faulty):
        rate: float = 1.0

    class Boastful(Faulty):
        kinds = ("values", "actions")

    with pytest.raises(mcl.UserError, match="Decorate the class"):
        mcl.check_learner(Undecorated)
    with pytest.raises(mcl.UserError, match="not meant for values"):
        mcl.check_learner(Boastful)
    with pytest.raises(mcl.UserError, match="'gradient'"):
        mcl.check_learner(toy("maml", "values", first_order=True, step_size=0.5).learner)


def test_first_order_maml_takes_the_query_gradient_at_the_adapted_weights():
    learner, support, query = toy("maml", "values", first_order=True, step_size=0.3)
    errors = learner(support)(query.x) - query.y
    errors.square().mean().backward()
    torch.testing.assert_close(learner.head.bias.grad, 2 * errors.mean().view(1))


@pytest.mark.parametrize("shared", [True, False])
def test_dropout_masks_are_shared_within_a_task_on_request(shared):
    scope, site, ones = mcl.Scope(dropout=0.5, shared_mask=shared), torch.nn.Identity(), torch.ones(2, 3, 2000)
    support, query = scope.drop(site, ones), scope.drop(site, ones)
    assert torch.equal(support[0, 0], query[0, 2]) == shared
    assert not torch.equal(support[0], support[1])
    assert support.mean().item() == pytest.approx(1, abs=0.06)


def test_dropout_acts_only_in_training():
    learner, support, query = toy("l2ae-d", "maps")
    assert torch.equal(learner(support)(query.x), learner(support)(query.x))
    learner.train()
    assert not torch.allclose(learner(support)(query.x), learner(support)(query.x))


def test_sizes_that_a_method_is_tied_to_are_refused():
    learner, support, _ = toy("maml", "classes")
    with pytest.raises(mcl.UserError, match="head for 3 classes"):
        learner(mcl.Examples.unpadded(support.x, support.y[..., :2]))
    with pytest.raises(mcl.UserError, match="predicts values"):
        toy("amcl-process", "classes")
