"""The learners against the papers' equations, written out plainly for one task at a time."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import mcl
from mcl.sets import Pool
from toys import toy


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def phi(learner, x):
    return learner.encoder(x[None], mcl.Scope())[0].flatten(1)


def labelled(support, task):
    return support.x[task], support.y[task].argmax(-1)


@pytest.mark.parametrize("method", ["mcl", "amcl"])
def test_classification_follows_equations_2_to_5(method):
    options = {"inner_steps": 3, "step_size": 0.02, "relative_steps": False} if method == "amcl" else {}
    learner, support, query = toy(method, "classes", components=5, **options)
    E, tau = learner.bank.components[:, 0], learner.log_temperature.exp()
    for task, logits in enumerate(learner(support)(query.x)):
        x, labels = labelled(support, task)
        features = phi(learner, x)
        z = torch.stack([torch.stack([cosine(features[labels == c].mean(0), e) for e in E]) for c in range(3)])
        inputs = tau * F.normalize(features, dim=1)
        for alpha in learner.log_step_sizes.exp() if options else []:
            errors = (inputs @ (z @ E).T).softmax(1) - F.one_hot(labels)
            z = z - alpha * errors.T @ inputs @ E.T / len(x)
        torch.testing.assert_close(logits, tau * F.normalize(phi(learner, query.x[task]), dim=1) @ (z @ E).T)


@pytest.mark.parametrize("method", ["mcl", "amcl", "amcl-ridge"])
def test_regression_follows_equations_8_9_4_and_5(method):
    learner, support, query = toy(method, "values", components=4)
    parts = learner.head if method == "amcl-ridge" else learner
    E = parts.bank.components[:, 0]
    for task, outputs in enumerate(learner(support)(query.x)):
        x, y = support.x[task], support.y[task, :, 0]
        p = parts.context.after(parts.context.each(torch.cat([x, y[:, None]], 1)).mean(0))
        z = torch.stack([cosine(p, theta) for theta in parts.bank.keys])
        B, asked = (F.pad(phi(learner, each), (0, 1), value=1.0) @ E.T for each in (x, query.x[task]))
        if method == "amcl":
            for alpha in learner.log_step_sizes.exp() / B.square().sum(1).mean():
                z = z - alpha * 2 * B.T @ (B @ z - y) / len(x)
        if method == "amcl-ridge":
            root = (learner.head.log_ridge / 2).exp()
            z = torch.linalg.lstsq(torch.cat([B, root * torch.eye(4)]), torch.cat([y, root * z])[:, None]).solution[
                :, 0
            ]
        torch.testing.assert_close(outputs[:, 0], asked @ z)


@pytest.mark.parametrize("components", [3, 12])
def test_ridge_intervals_are_a_gaussian_process_posterior(components):
    learner, support, query = toy("amcl-ridge", "values", outputs=2, components=components, summarise=False)
    x = torch.cat([support.x[0], query.x[0]])
    both = torch.einsum("nf,cof->onc", F.pad(phi(learner, x), (0, 1), value=1.0), learner.head.bank.components)
    mean, log_spread = both @ learner.head.prior_scores
    K = both[0] @ both[0].T + (learner.head.log_ridge + 2 * log_spread).exp().diag()
    n = support.x.shape[1]
    gain = K[n:, :n] @ K[:n, :n].inverse()
    outputs = learner(support)(query.x)[0]
    torch.testing.assert_close(outputs[:, 0], mean[n:] + gain @ (support.y[0, :, 0] - mean[:n]))
    torch.testing.assert_close((2 * outputs[:, 1]).exp(), (K[n:, n:] - gain @ K[:n, n:]).diag())


def test_penalty_follows_equation_6():
    bank = mcl.MetaComponents(4, (2, 3), key_dim=5)
    assert bank.penalty() < 1e-10
    E = torch.nn.init.normal_(bank.components).flatten(1)
    torch.testing.assert_close(bank.penalty(), sum((E[i] @ E[j]) ** 2 for i in range(4) for j in range(4) if i != j))
    assert bank.combine(bank.scores(torch.randn(7, 5))).shape == (7, 2, 3)


def test_a_full_set_of_orthonormal_components_is_the_cosine_classifier():
    (learner, support, query), baseline = toy("mcl", "classes", shake=0), toy("cosine", "classes", shake=0)[0]
    torch.testing.assert_close(learner(support)(query.x), baseline(support)(query.x), atol=1e-5, rtol=0)


@pytest.mark.parametrize("method", ["protonet", "matching", "whitened"])
def test_metric_baselines(method):
    learner, support, query = toy(method, "classes")
    (x, labels), tau = labelled(support, 1), learner.log_temperature.exp()
    known, asked = phi(learner, x), phi(learner, query.x[1])[0]
    if method == "protonet":
        expected = [-tau * (asked - known[labels == c].mean(0)).square().sum() for c in range(3)]
    elif method == "matching":
        attention = torch.stack([tau * cosine(asked, each) for each in known]).softmax(0)
        expected = [attention[labels == c].sum().log() for c in range(3)]
    else:
        units = F.normalize(known, dim=1)
        means = torch.stack([units[labels == c].mean(0) for c in range(3)])
        metric = (sum(r.outer(r) for r in units - means[labels]) + torch.eye(units.shape[1])).inverse()
        expected = [tau * (asked / asked.norm()) @ metric @ m / (m @ metric @ m).sqrt() for m in means]
    torch.testing.assert_close(learner(support)(query.x)[1, 0].log_softmax(0), torch.stack(expected).log_softmax(0))


@pytest.mark.parametrize("shots", [1, 2])
def test_l2ae_follows_its_algorithm_1(shots):
    learner, support, query = toy("l2ae", "maps", shots=shots)
    x, labels = labelled(support, 1)
    maps = learner.encoder(x[None], mcl.Scope())[0].permute(0, 3, 1, 2)
    if shots == 1:
        stacks = [torch.cat([maps[labels == (c + step) % 3] for step in range(3)]) for c in range(3)]
    else:
        stacks = [maps[labels == c] for c in range(3)]
    hidden = stacks = torch.cat([stack.transpose(0, 1) for stack in stacks])
    for block in learner.pool.blocks:
        hidden = F.batch_norm(
            F.conv2d(hidden, block.kernel, padding=1), None, None, block.gain, block.shift, True
        ).relu()
    weights = learner.pool.output(hidden.permute(0, 2, 3, 1).flatten(1))
    weights = weights if shots == 1 else weights.softmax(1)
    classes = (weights[..., None, None] * stacks).sum(1).view(3, -1)
    asked = learner.encoder(query.x[1:2], mcl.Scope())[0].permute(0, 3, 1, 2).flatten(1)
    torch.testing.assert_close(learner(support)(query.x)[1], -torch.cdist(asked, classes))


def test_maml_is_gradient_descent_on_a_copy_of_the_network():
    learner, support, query = toy("maml", "values", inner_steps=2, step_size=0.1)
    network = torch.nn.Sequential(learner.encoder.layers[0], torch.nn.Tanh(), learner.head)
    outputs = learner(support)(query.x)[2].detach()
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        F.mse_loss(network(support.x[2]), support.y[2]).backward()
        optimizer.step()
    torch.testing.assert_close(outputs, network(query.x[2]))


@given(st.sampled_from(["mean", "max", "min", "attention"]), st.lists(st.booleans(), min_size=1, max_size=6))
def test_set_functions_see_only_their_members(pooling, members):
    items, mask = torch.randn(len(members), 4, generator=torch.Generator().manual_seed(1)), torch.tensor(members)
    pool, inside = Pool(pooling, 4), items[mask]
    if not any(members):
        expected = torch.zeros(4)
    elif pooling == "attention":
        torch.nn.init.constant_(pool.probe, 0.5)
        expected = (inside.sum(1) / 2).softmax(0) @ inside
    else:
        expected = {"mean": torch.mean, "max": torch.amax, "min": torch.amin}[pooling](inside, 0)
    torch.testing.assert_close(pool(items[None], mask[None, None])[0, 0], expected)


@pytest.mark.parametrize("sets_of_an_example", [0, 1, 2])
@torch.no_grad()
def test_means_of_wide_features_are_each_sets_own(sets_of_an_example):
    torch.manual_seed(0)
    items, ranks = torch.randn(9, 6, 640), torch.rand(9, 4, 6).argsort(1)
    members = ranks < torch.tensor([1, 1, 1, 1, 1, sets_of_an_example])
    for task, sets, means in zip(items, members, Pool("mean", 640)(items, members), strict=True):
        torch.testing.assert_close(means, torch.stack([task[inside].mean(0).nan_to_num() for inside in sets]))


@pytest.mark.parametrize(("count", "point"), [(2, 12.7062), (10, 2.2622), (31, 2.0423), (10_001, 1.9602)])
def test_intervals_use_students_t(count, point):
    values = torch.arange(count).double().numpy()
    assert mcl.Score("x", values).ci95 == pytest.approx(point * values.std(ddof=1) / math.sqrt(count), rel=1e-4)


def test_repeats_of_a_task_do_not_narrow_the_interval():
    values = torch.tensor([1.0, 2.0, 6.0]).double()
    once, often = mcl.Score("x", values.numpy()), mcl.Score("x", values.repeat(50)[:-1].numpy(), distinct=3)
    assert (often.mean, often.ci95) == pytest.approx((once.mean, once.ci95))
