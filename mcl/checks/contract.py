"""Each check gets a fresh learner, support and query. Its docstring is what the user reads when it fails."""

import copy
import inspect
import pickle
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mcl.checks.problems import KINDS, Problem, spec_of, toy
from mcl.errors import UserError, listed
from mcl.learners.base import Learner
from mcl.learners.online import Online
from mcl.protocol import Examples, Predictor
from mcl.random import seeded
from mcl.settings import setting_names
from mcl.storage.building import methods


def _close(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one, other, rtol=1e-6, atol=1e-7)


def _adapted(learner: Learner, support: Examples) -> Predictor:
    """The predictor. An online learner's is the one at the end of a trial that the support stands for."""
    if not (isinstance(learner, Online) and learner.spec.kind == "trials"):
        predictor: Predictor = learner(support)
        return predictor
    summary = learner.summaries(support.x, support.context)[:, -1:]
    return lambda x: learner.respond(x, summary.expand(-1, x.shape[1], -1))


def settings(learner: Learner, support: Examples, query: Examples) -> bool:
    """Its annotated names are not settings. Decorate the class with @dataclass(eq=False, repr=False, kw_only=True)."""
    declared = {name for name, hint in inspect.get_annotations(type(learner)).items() if "ClassVar" not in str(hint)}
    plain = {name for name in declared if name in vars(type(learner))} - {"method", "kinds"}
    return (not plain or "__dataclass_fields__" in vars(type(learner))) and type(learner).__hash__ is not None


def shape(learner: Learner, support: Examples, query: Examples) -> bool:
    """Its predictor and its prior must give finite numbers of shape [tasks, examples, spec.outputs]."""
    answers = _adapted(learner, support)(query.x), learner.prior(query.x)
    return all(each.shape == (*query.mask.shape, learner.spec.outputs) and each.isfinite().all() for each in answers)


def gradient(learner: Learner, support: Examples, query: Examples) -> bool:
    """Its meta-gradient is not that of its loss. Remove any detach, no_grad or NumPy between a weight and the
    prediction, and give autograd.grad create_graph=True. A first-order method should skip this check."""

    def loss() -> Tensor:
        with seeded(1):
            return learner.spec.loss(_adapted(learner.train(), support)(query.x), query).mean() + learner.penalty()

    weights, step = [weight for weight in learner.parameters() if weight.requires_grad], 1e-7
    if not (value := loss()).requires_grad:
        return False
    for weight, slope in zip(weights, torch.autograd.grad(value, weights, materialize_grads=True), strict=True):
        direction, start, sides = torch.randn_like(weight), weight.data, []
        for move in (step, -step):
            weight.data = start + move * direction
            sides.append(loss().detach())
        weight.data = start
        if not torch.isclose((slope * direction).sum(), (sides[0] - sides[1]) / (2 * step), rtol=1e-4, atol=1e-6):
            return False
    return True


def tasks(learner: Learner, support: Examples, query: Examples) -> bool:
    """One task's predictions depend on the other tasks of its batch. Reduce over the examples (axis 1) and never
    over the tasks (axis 0), and use no BatchNorm of your own."""
    alone = _adapted(learner, support.map(lambda tensor: tensor[1:2]))(query.x[1:2]), learner.prior(query.x[1:2])
    return _close(_adapted(learner, support)(query.x)[1:2], alone[0]) and _close(learner.prior(query.x)[1:2], alone[1])


def queries(learner: Learner, support: Examples, query: Examples) -> bool:
    """One query's prediction depends on the other queries. Take any statistics from the support alone."""
    predictor = _adapted(learner, support)
    return learner.norm == "batch" or _close(predictor(query.x)[:, :2], predictor(query.x[:, :2]))


def order(learner: Learner, support: Examples, query: Examples) -> bool:
    """Its predictions depend on the order of the support, which is a set. Find classes by support.members and not
    by place. A method that is meant to read the order should skip this check."""
    return _close(
        _adapted(learner, support.map(lambda tensor: tensor.flip(1)))(query.x), _adapted(learner, support)(query.x)
    )


def padding(learner: Learner, support: Examples, query: Examples) -> bool:
    """Padding in the support changes its predictions. Leave out the examples where support.mask is False, as
    support.mean and support.members do, and encode the support with scope.over(support.mask)."""
    filler = vars(replace(query, x=100 * query.x, mask=~query.mask))
    joined = {
        name: torch.cat([filler[name][:, :2], each, filler[name][:, 2:]], 1) for name, each in vars(support).items()
    }
    return _close(_adapted(learner, replace(support, **joined))(query.x), _adapted(learner, support)(query.x))


def steps(learner: Any, support: Examples, query: Examples) -> bool:
    """It acts otherwise than it is trained. Its memory's `step`, from a state of zeros, must give what `prefixes`
    gives, so a prefix's summary may read no later step."""
    whole = learner.respond(support.x, learner.summaries(support.x, support.context))
    memory, stepped = torch.zeros(len(whole), learner.state_size), []
    for x, transition in zip(support.x.unbind(1), support.context.unbind(1), strict=True):
        memory, outputs = learner.advance(memory, x, transition)
        stepped.append(outputs)
    return _close(torch.stack(stepped, 1), whole)


def state(learner: Learner, support: Examples, query: Examples) -> bool:
    """It keeps something of a task, or answers at random in eval mode. Leave `self` and the support unchanged in
    forward and fit: what the predictor needs belongs in its closure."""
    before = copy.deepcopy((learner.state_dict(), vars(support)))
    predictor = _adapted(learner, support)
    expected = predictor(query.x)
    _adapted(learner, support.map(lambda tensor: tensor.flip(0)))
    pairs = zip(before, (learner.state_dict(), vars(support)), strict=True)
    unchanged = all(torch.equal(old[name], new[name]) for old, new in pairs for name in old)
    return unchanged and _close(predictor(query.x), expected) and _close(_adapted(learner, support)(query.x), expected)


def no_grad(learner: Learner, support: Examples, query: Examples) -> bool:
    """It must adapt under torch.no_grad() too, as it does in every test. Put an inner loop in torch.enable_grad()."""
    expected = _adapted(learner, support)(query.x)
    with torch.no_grad():
        return _close(_adapted(learner, support)(query.x), expected)


def weights(learner: Learner, support: Examples, query: Examples) -> bool:
    """A run could not bring it back from its settings and state_dict. Make each tensor of `build` a Parameter or a
    buffer, and keep modules in a ModuleList."""
    again = replace(learner, seed=learner.seed + 1).eval()
    again.load_state_dict(learner.state_dict())
    return _close(_adapted(again, support)(query.x), _adapted(learner, support)(query.x))


def copies(learner: Learner, support: Examples, query: Examples) -> bool:
    """It must survive pickle and deepcopy. Keep no lambda, and no tensor computed from a weight, on `self`."""
    expected, twins = _adapted(learner, support)(query.x), [copy.deepcopy(learner)]
    if "<locals>" not in type(learner).__qualname__:  # pickle finds classes by name.
        twins.append(pickle.loads(pickle.dumps(learner)))
    for weight in learner.parameters():  # A copy must not lean on its original.
        weight.data.zero_()
    return all(_close(_adapted(twin, support)(query.x), expected) for twin in twins)


Check = Callable[[Learner, Examples, Examples], bool]
CHECKS: dict[str, Check] = {
    check.__name__: check
    for check in (settings, shape, state, gradient, tasks, queries, order, padding, steps, no_grad, weights, copies)
}


@contextmanager
def in_double() -> Iterator[None]:
    """Finite differences need the precision, and a learner's own new tensors must follow."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with seeded(0), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(usual)


def check_learner(learner: type[Learner] | Learner | str, *, skip: Collection[str] = (), **options: Any) -> None:
    """Hold a method to the contract, on toy problems of each of its `kinds`. A breach is a `UserError` with its remedy.

    `learner` is a class, to be built with the settings in `options`, or a learner whose settings are taken.
    `skip` names the checks that the method departs from on purpose.
    """
    if isinstance(learner, Learner):
        options = {name: getattr(learner, name) for name in setting_names(type(learner))} | options
    method = methods().named(type(learner) if isinstance(learner, Learner) else learner)
    if unknown := set(skip) - CHECKS.keys():
        raise UserError(f"There is no check '{min(unknown)}'. The checks are: {listed(CHECKS)}.")
    problems = [problem for problem, kind in KINDS.items() if kind in method.kinds]
    if isinstance(learner, Learner):  # Its settings were filled in for one of the two modes.
        problems = [problem for problem in problems if (problem == "trials") == (learner.spec.kind == "trials")]
    if not problems:
        raise UserError(f"{method.__name__}.kinds names nothing to check. Give any of: {listed(set(KINDS.values()))}.")
    for problem in problems:
        for name in CHECKS:
            if name not in {*skip, *(("order", "padding") if problem == "trials" else ("steps",))}:
                check_one(name, method, problem, options)


def check_one(name: str, method: type[Learner], problem: Problem, options: dict[str, Any]) -> None:
    where = "classes with feature maps" if problem == "maps" else problem
    failed = f"{method.__name__} fails the check '{name}' on {where}."
    remedy = " ".join(str(CHECKS[name].__doc__).split())
    try:
        with in_double():
            passed = CHECKS[name](*toy(method, spec_of(problem), problem, options))
    except Exception as error:
        if name in ("settings", "shape"):  # These are the first to build it and to run it.
            remedy = (
                f"If it is not meant for {KINDS[problem]}, leave those out of its `kinds`. "
                "Its decorator must be @dataclass(eq=False, repr=False, kw_only=True)."
            )
        raise UserError(f"{failed} It raised {type(error).__name__}: {error}\n{remedy}") from error
    if not passed:
        raise UserError(f"{failed} {remedy}")
