"""The papers' analyses of what an image model learned. Each gives a picture and its figures."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from torch import Tensor

from mcl import MCL, HeadLearner, Learner, Scope, Score, TaskRandom, UserError
from mcl.learners.l2ae import ChannelAttention
from mcl.learners.metric import closeness, cosines
from mcl.posterior import whole
from mcl.random import Split
from mcl.sets import set_means
from mcl.training.results import figure
from mcl_tasks.classification.datasets.shapes import COLOURS, SIDES
from mcl_tasks.classification.episodes import accuracy, draw_rows, episode
from mcl_tasks.classification.plots import show
from mcl_tasks.classification.tasks import Images
from mcl_tasks.plotting import panels

Analysis = tuple[Figure, dict[str, Any]]
MOST_IMAGES = 3000


def _features(tasks: Images, learner: Learner, split: Split) -> tuple[Tensor, Tensor, list[str]]:
    """An even sample of a split: row numbers, features [images, width] and class names."""
    feed = tasks.prepared(learner, split).feed(split)
    rows = feed.rows
    chosen = torch.arange(0, len(rows.order), 1 + len(rows.order) // MOST_IMAGES)
    parts = [learner.encoder(feed.take(part)[None], learner.scope())[0].flatten(1) for part in chosen.split(100)]
    return chosen, torch.cat(parts), [rows.names[label] for label in rows.labels[chosen]]


def _components(learner: Learner) -> Tensor:
    if not isinstance(learner, MCL):
        raise UserError(f"This analysis needs meta-components, and {learner.method} has none. Give an mcl or amcl run.")
    return learner.bank.components.flatten(1)


def components(tasks: Images, learner: Learner) -> Analysis:
    """The test images that score highest on each of the components whose scores vary most (MCL, Figure 2)."""
    bank = _components(learner)
    rows, features, _ = _features(tasks, learner, "test")
    scores = cosines(features, bank)
    shown = scores.std(0).argsort(descending=True)[:8]
    top = rows[scores[:, shown].topk(8, dim=0).indices.T]
    picture, axes = panels(len(top), top.shape[1], 0.95, 0.95)
    for each, pixels in zip(axes, tasks.pictures("test", top.flatten().tolist()), strict=True):
        show(each, pixels)
    for each, number in zip(axes[:: top.shape[1]], shown.tolist(), strict=True):
        each.set_ylabel(f"no. {number}", fontsize=9)
    picture.suptitle("The test images that score highest on each component", fontsize=10)
    return picture, {"components": shown.tolist()}


def attributes(tasks: Images, learner: Learner) -> Analysis:
    """Pearson correlations between components and linear classifiers of colour and shape (MCL, Figure 3)."""
    if tasks.dataset != "shapes":
        raise UserError("Only the drawn shapes have known attributes. Train on them: mcl classify --set components=11")
    bank, names = _components(learner), [*COLOURS, *SIDES]
    parts = [_features(tasks, learner, split) for split in ("val", "test")]
    features = F.normalize(torch.cat([part[1] for part in parts]), dim=1)
    present = torch.tensor([[name in label.split() for name in names] for part in parts for label in part[2]]).float()
    centred = features - features.mean(0)
    classifiers = whole(centred, present).scores.T

    def correlations(vectors: Tensor) -> Tensor:
        return cosines(classifiers - classifiers.mean(1, keepdim=True), vectors - vectors.mean(-1, keepdim=True))

    controls = correlations(torch.randn(200, *bank.shape, generator=torch.Generator().manual_seed(0)))
    picture, axes = panels(1, 2, 4.8, 3.8)
    for each, title, values in zip(axes, ("learned", "random"), (correlations(bank), controls[0]), strict=True):
        image = each.imshow(values.numpy(), cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
        each.set(title=f"{title} components", xlabel="component", yticks=range(len(names)), yticklabels=names)
    picture.colorbar(image, ax=axes, label="Pearson correlation")
    picture.suptitle("How closely each component matches a classifier of each attribute", fontsize=10)
    best = controls.abs().amax(-1).mean(-1)
    return picture, {
        "mean best correlation": float(correlations(bank).abs().amax(-1).mean()),
        "the same for random components": float(best.mean()),
        "random components' 97.5th percentile": float(best.quantile(0.975)),
    }


def _with_outliers(tasks: Images, indices: range) -> tuple[Tensor, Tensor]:
    """Test episodes' rows, and the same with one support image of each class swapped for another class's.

    Its place is random, since L2AE sees the support's order.
    """
    if tasks.shots < 2:
        raise UserError("This analysis swaps one of several support images. Give a run with --shots 2 or more.")
    rng = TaskRandom(indices, split="test")
    chosen = draw_rows(tasks.feed("test").rows, rng, tasks.ways, tasks.shots + tasks.queries)
    places = rng.integers(tasks.ways, 1, below=tasks.shots)
    return chosen, chosen.scatter(2, places, chosen.gather(2, places).roll(1, 1))


def _image_weights(pool: ChannelAttention, support: Tensor, members: Tensor, scope: Scope) -> Tensor:
    """Each support image's weight, averaged over channels: [tasks, ways, shots], for the shots that `pool` has."""
    return pool.weigh(support, members, scope)[1][:, :, 0].mean(2)


def outliers(tasks: Images, learner: Learner, episodes: int = 300) -> Analysis:
    """Accuracy with one support image per class swapped, for the method and for mean pooling of its features.

    Where L2AE's aggregation weighs these very shots, also the weight that it gives the swapped ones.
    """
    if not isinstance(learner, HeadLearner):
        raise UserError(f"This analysis needs features that stay as they are, and {learner.method} adapts them.")
    tasks, pool = tasks.prepared(learner, "test"), getattr(learner, "pool", None)
    values: dict[str, list[Tensor]] = {}
    weights: list[Tensor] = []
    for start in range(0, episodes, tasks.at_once):
        pair = _with_outliers(tasks, range(start, min(start + tasks.at_once, episodes)))
        for name, rows in zip(("clean", "swapped"), pair, strict=True):
            given, scope = episode(rows, tasks.shots, tasks.feed("test").take), learner.scope()
            support, queries = (learner.encoder(part.x, scope).flatten(2) for part in (given.known, given.asked))
            logits = {
                learner.method: learner.fit(support, given.known, scope)(queries),
                "mean pooling": closeness(queries, set_means(support, given.known.members)),
            }
            for method, each in logits.items():
                values.setdefault(f"{method}, {name}", []).append(accuracy(each, given.asked))
            if name == "swapped" and isinstance(pool, ChannelAttention) and pool.shots == tasks.shots:
                shares = _image_weights(pool, support, given.known.members, scope)
                weights.append(shares[(rows != pair[0])[..., : tasks.shots]].view(-1, tasks.ways).mean(1))
    scores = {name: Score("accuracy", torch.cat(parts).double().numpy()) for name, parts in values.items()}
    picture, (axes,) = panels(1, 1, 6, 2.6)
    axes.errorbar(
        [each.mean for each in scores.values()], list(scores), xerr=[each.ci95 for each in scores.values()], fmt="o"
    )
    axes.set(xlabel=f"accuracy, with 95% interval over {episodes} episodes", ylim=(3.5, -0.5))
    picture.suptitle("With one support image per class swapped for another class's", fontsize=10)
    scores["paired difference, swapped"] = scores[f"{learner.method}, swapped"] - scores["mean pooling, swapped"]
    if weights:
        scores["an outlier's weight"] = Score("weight", torch.cat(weights).double().numpy())
    return picture, {name: figure(score) for name, score in scores.items()}


def embeddings(tasks: Images, learner: Learner) -> Analysis:
    """t-SNE of an episode with outliers, and the weight that each support image got (L2AE-D, Figure 5)."""
    pool = getattr(learner, "pool", None)
    if not isinstance(pool, ChannelAttention):
        raise UserError(
            "This analysis needs L2AE's aggregation. Give an l2ae or l2ae-d run, or one with pooling = l2ae."
        )
    if pool.shots != tasks.shots:
        raise UserError(f"This analysis shows the {pool.shots} shots that the run was trained with. Leave --shots out.")
    tasks = replace(tasks, ways=min(tasks.ways, 5)).prepared(learner, "test")
    clean, rows = _with_outliers(tasks, range(1))
    given, swapped = episode(rows, tasks.shots, tasks.feed("test").take), (rows != clean)[0, :, : tasks.shots]
    scope, members = learner.scope(), given.known.members
    support, queries = (learner.encoder(part.x, scope).flatten(2) for part in (given.known, given.asked))
    groups = {
        "support": support,
        "query": queries,
        "mean": set_means(support, members),
        "aggregated": pool(support, members),
    }
    points = torch.cat(list(groups.values()), 1)[0]
    places = TSNE(perplexity=min(15, len(points) // 4), random_state=0).fit_transform(points.numpy())
    weights = _image_weights(pool, support, members, scope)[0]
    picture = Figure(figsize=(11, 5), layout="constrained")
    left, right = picture.subfigures(1, 2, squeeze=False)[0]
    axes = left.subplots()
    for (name, group), marker, size in zip(groups.items(), "o+D^", (25, 25, 70, 110), strict=True):
        count = group.shape[1]
        colours = [f"C{index * tasks.ways // count}" for index in range(count)]
        axes.scatter(*places[:count].T, size, colours, marker=marker, alpha=0.7, label=name)
        places = places[count:]
    axes.set(xticks=[], yticks=[], title="t-SNE")
    axes.legend()
    right.suptitle("Mean weight over channels; a red frame marks another class's image", fontsize=10)
    pictures = iter(tasks.pictures("test", rows[0, :, : tasks.shots].flatten().tolist()))
    for way, line in enumerate(right.subplots(tasks.ways, tasks.shots)):
        for each, weight, outlier in zip(line, weights[way], swapped[way], strict=True):
            show(each, next(pictures), "red" if outlier else None)
            each.set_xlabel(f"{weight:.2f}", fontsize=9, labelpad=1, color=f"C{way}")
    return picture, {"outliers' mean weight": float(weights[swapped].mean()), "even weight": 1 / tasks.shots}


ANALYSES: dict[str, Callable[[Images, Learner], Analysis]] = {
    analysis.__name__: torch.no_grad()(analysis) for analysis in (components, attributes, outliers, embeddings)
}
