"""One contract, over every method."""

import pytest
import torch

import mcl
from toys import toy

CASES = [
    (name, domain, {})
    for name, method in mcl.METHODS.items()
    for kind, domain in (("values", "values"), ("classes", "maps"))
    if kind in method.kinds
]
CASES += [("amcl", "maps", {"pooling": pooling}) for pooling in ("l2ae", "attention", "max")]
CASES += [(name, "maps", {"norm": norm}) for name in ("maml", "l2ae", "relation") for norm in ("support", "batch")]


def cases(wanted=lambda method, domain, options: True):
    chosen = [case for case in CASES if wanted(*case)]
    ids = ["-".join([method, domain, *options.values()]) for method, domain, options in chosen]
    return pytest.mark.parametrize(("method", "domain", "options"), chosen, ids=ids)


@cases()
def test_meta_gradient_matches_finite_differences(method, domain, options):
    learner, support, query = toy(method, domain, **options)
    learner.train()

    def loss():
        torch.manual_seed(1)
        return learner.spec.loss(learner(support)(query.x), query).mean() + learner.penalty()

    weights = list(learner.parameters())
    for weight, gradient in zip(weights, torch.autograd.grad(loss(), weights), strict=True):
        direction, sides = torch.randn_like(weight), []
        for move in (1e-7, -2e-7):
            weight.data += move * direction
            sides.append(loss().item())
        weight.data += 1e-7 * direction
        assert (gradient * direction).sum().item() == pytest.approx((sides[0] - sides[1]) / 2e-7, rel=1e-4, abs=1e-6)


@cases()
@pytest.mark.parametrize("training", [False, True])
def test_tasks_in_a_batch_do_not_affect_each_other(method, domain, options, training):
    learner, support, query = toy(method, domain, dropout=0.0, **options)
    learner.train(training)
    alone = learner(support.map(lambda tensor: tensor[1:2]))(query.x[1:2])
    torch.testing.assert_close(learner(support)(query.x)[1:2], alone)


@cases()
def test_only_batch_statistics_let_queries_affect_each_other(method, domain, options):
    learner, support, query = toy(method, domain, **options)
    predictor = learner(support)
    assert torch.allclose(predictor(query.x)[:, :2], predictor(query.x[:, :2])) == (learner.norm != "batch")


@cases(lambda method, domain, options: "l2ae" not in method + str(options) and "norm" not in options)
def test_support_order_and_padding_do_not_matter(method, domain, options):
    learner, support, query = toy(method, domain, **options)
    padding = mcl.Examples(100 * query.x, query.y, ~query.mask)
    order = torch.randperm(support.x.shape[1] + query.x.shape[1])
    padded = mcl.Examples(*(torch.cat([vars(support)[key], vars(padding)[key]], 1)[:, order] for key in vars(support)))
    torch.testing.assert_close(learner(padded)(query.x), learner(support)(query.x))


@cases()
def test_adaptation_works_without_gradients_and_keeps_no_state(method, domain, options):
    learner, support, query = toy(method, domain, **options)
    predictor = learner(support)
    expected = predictor(query.x)
    learner(support.map(lambda tensor: tensor.flip(0)))
    with torch.no_grad():
        torch.testing.assert_close(learner(support)(query.x), expected)
        torch.testing.assert_close(predictor(query.x), expected)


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
    with pytest.raises(mcl.UserError, match="built for 2-shot"):
        toy("l2ae", "maps")[0](toy("l2ae", "maps", shots=3)[1])
    learner, support, _ = toy("maml", "classes")
    with pytest.raises(mcl.UserError, match="head for 3 classes"):
        learner(mcl.Examples.unpadded(support.x, support.y[..., :2]))
    with pytest.raises(mcl.UserError, match="predicts values"):
        toy("amcl-ridge", "classes")
