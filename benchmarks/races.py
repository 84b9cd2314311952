"""The same work, done as each library's documentation advises."""

from itertools import count

import without_torchvision  # noqa: F401 (it must come before the peers)

# isort: split
import gymnasium
import learn2learn as l2l
import numpy as np
import torch
import torch.nn.functional as F
from easyfsl.datasets import FeaturesDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate, predict_embeddings
from learn2learn.gym.envs.particles import Particles2DEnv
from timing import Row, in_turn, timed
from torch import nn
from torch.utils.data import DataLoader, Dataset

import mcl
from mcl.training.engine import Trainer
from mcl_tasks import Images, Reinforcement, Sinusoid

# EasyFSL 1.5 passes an argument that current torch's Sampler no longer takes.
torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None


def adam(batch):
    return mcl.Recipe(batch=batch, optimizer="adam", rate=1e-3, schedule="constant", clip=0)


def perceptron(*sizes):
    layers = [layer for pair in zip(sizes, sizes[1:], strict=False) for layer in (nn.Linear(*pair), nn.ReLU())]  # noqa: RUF007
    return nn.Sequential(*layers[:-1])


class PeerMAML:
    def __init__(self, tasks):
        torch.manual_seed(0)
        self.tasks, self.maml = tasks, l2l.algorithms.MAML(perceptron(1, 40, 40, 1), lr=0.01)
        self.optimizer = torch.optim.Adam(self.maml.parameters(), 1e-3)

    def losses(self, rng, steps):
        episode = self.tasks.sample(rng)
        for task in range(len(rng)):
            learner = self.maml.clone()
            for _ in range(steps):
                learner.adapt(F.mse_loss(learner(episode.known.x[task]), episode.known.y[task]))
            yield F.mse_loss(learner(episode.asked.x[task]), episode.asked.y[task])

    def step(self, step):
        self.optimizer.zero_grad()
        for loss in self.losses(mcl.TaskRandom(range(25), split="train", step=step), 1):
            (loss / 25).backward()
        self.optimizer.step()

    def mse(self, steps):
        return np.mean([loss.item() for loss in self.losses(mcl.TaskRandom(range(200), split="val"), steps)])


def maml(data_dir):
    tasks = Sinusoid(activation="relu")
    peer, ours = PeerMAML(tasks), Trainer(mcl.MAML(tasks.spec, inner_steps=1), tasks, adam(25))
    # A turn is several steps, so that neither side always starts with a cold cache.
    turns = [lambda turn, side=side: [side.step(10 * turn + step) for step in range(10)] for side in (peer, ours)]
    times = [each / 10 for each in in_turn(turns, 30)]
    results = f"MSE after 300 steps {peer.mse(1):.2f}; {mcl.evaluate(ours.learner, tasks, 200, split='val').mean:.2f}"
    yield Row("Second-order MAML step, sinusoids, 25 tasks", "learn2learn", *times, results)

    def until_good(step, mse, every):
        """Training time alone, to the first check at 0.8 or less."""
        seconds, steps = 0, count()
        while (error := mse()) > 0.8 and seconds < 600:
            seconds += timed(lambda: [step(next(steps)) for _ in range(every)])[0]
        return seconds, error

    tasks = Sinusoid()
    peer, ours = PeerMAML(tasks), Trainer(mcl.AMCLRidge(tasks.spec), tasks, tasks.recipe)
    theirs, their_error = until_good(peer.step, lambda: peer.mse(10), 250)
    seconds, error = until_good(ours.step, lambda: mcl.evaluate(ours.learner, tasks, 200, split="val").mean, 2)
    results = f"MSE {their_error:.2f} with 10 test steps; {error:.2f} with amcl-ridge"
    yield Row("Time to a 5-shot sinusoid MSE of 0.8", "learn2learn's MAML", theirs, seconds, results)


def rollouts(data_dir):
    tasks, policy = Reinforcement(), perceptron(2, 100, 100, 2)
    learner = mcl.MCL(tasks.spec).eval()
    trial = tasks.sample(mcl.TaskRandom(range(20), split="val"))
    with torch.no_grad():
        predictor = learner(trial.support(learner.prior))
    particles = Particles2DEnv()
    copies = gymnasium.make_vec("mcl/Navigation-v0", 400, vectorization_mode="sync", disable_env_checker=True)

    @torch.no_grad()
    def act(observations):
        mean = policy(torch.as_tensor(observations, dtype=torch.float32))
        return (0.1 * (mean + torch.randn_like(mean))).numpy()

    def one_at_a_time(turn):
        particles.set_task(particles.sample_tasks(1)[0])
        for _ in range(20):
            observation = particles.reset()
            for _ in range(100):
                observation = particles.step(act(observation))[0]

    def synchronous(turn):
        observations = copies.reset()[0]
        for _ in range(100):
            observations = copies.step(act(observations))[0]

    single, sync, ours = in_turn([one_at_a_time, synchronous, lambda turn: trial.play(predictor, 20)], 20)
    work, results = "Navigation, 2x100 policy, 20 tasks x 20 rollouts", "40,000 steps each"
    yield Row(work, "learn2learn's Particles2D", 20 * single, ours, results)
    yield Row(work, "SyncVectorEnv, 400 copies", sync, ours, results)


class Cached(Dataset):
    def __init__(self, tasks, split):
        rows = tasks.rows(split)
        self.images, self.labels = (rows.values.permute(0, 3, 1, 2) / 255).contiguous(), rows.labels.tolist()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.images[index], self.labels[index]

    def get_labels(self):
        return self.labels


def conv4(channels):
    blocks = [
        (nn.Conv2d(inputs, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
        for inputs in (channels, 64, 64, 64)
    ]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Flatten())


def easy_loader(data, tasks, episodes):
    sampler = TaskSampler(data, n_way=tasks.ways, n_shot=tasks.shots, n_query=tasks.queries, n_tasks=episodes)
    return DataLoader(data, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)


def protonet_steps(data, tasks, episodes):
    """One training step in EasyFSL and one in learn2learn. Each returns its loss."""
    easy, network = PrototypicalNetworks(conv4(data.images.shape[1])), conv4(data.images.shape[1])
    optimizers = [torch.optim.Adam(model.parameters(), 1e-3) for model in (easy, network)]
    loader, meta, each = (
        iter(easy_loader(data, tasks, episodes)),
        l2l.data.MetaDataset(data),
        tasks.shots + tasks.queries,
    )
    parts = l2l.data.transforms
    task_set = l2l.data.Taskset(
        meta, [parts.FusedNWaysKShots(meta, tasks.ways, each), parts.LoadData(meta), parts.RemapLabels(meta)]
    )

    def update(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def easy_step(turn):
        support, support_labels, query, labels, _ = next(loader)
        easy.process_support_set(support, support_labels)
        return update(optimizers[0], F.cross_entropy(easy(query), labels))

    def l2l_step(turn):
        images, labels = task_set.sample()
        features = network(images[labels.argsort()]).view(tasks.ways, each, -1)
        logits = -torch.cdist(features[:, tasks.shots :].flatten(0, 1), features[:, : tasks.shots].mean(1)).square()
        return update(optimizers[1], F.cross_entropy(logits, torch.arange(tasks.ways).repeat_interleave(tasks.queries)))

    return easy_step, l2l_step


def training(data_dir):
    for name, ways, queries, rounds in (("omniglot", 20, 5, 30), ("miniimagenet", 5, 15, 8)):
        tasks = Images(name, ways=ways, queries=queries, grid=0, data_dir=data_dir)
        tasks.rows("train").values.max()  # Reads our mapped cache into memory, where the peers' tensors are.
        ours = Trainer(mcl.ProtoNet(tasks.spec), tasks, adam(1))
        steps = [*protonet_steps(Cached(tasks, "val"), tasks, rounds + 3), ours.step]
        easy, other, seconds = in_turn(steps, rounds)
        peer = 0 if easy < other else 1
        losses = (np.mean([float(steps[side](rounds + turn)) for turn in range(3)]) for side in (peer, 2))
        results = "loss after {} steps {:.2f}; {:.2f}".format(rounds, *losses)
        work = f"Conv4 ProtoNet step, {name} {ways}-way 5-shot"
        yield Row(work, ("EasyFSL", "learn2learn")[peer], min(easy, other), seconds, results)


def easy_test(model, data, tasks, episodes):
    return evaluate(model, easy_loader(data, tasks, episodes), "cpu", use_tqdm=False)


def features(data_dir):
    torch.manual_seed(0)
    projection = nn.Sequential(nn.AvgPool2d(12), nn.Flatten(), nn.Linear(147, 640), nn.ReLU())
    tasks = Images("miniimagenet", backbone=projection, freeze=True, mixed_precision=False, data_dir=data_dir)
    learner = mcl.ProtoNet(tasks.spec)
    rows = tasks.rows("test", learner.encoder)
    data = FeaturesDataset(rows.labels.tolist(), rows.values.clone(), rows.names)
    theirs, ours = [], []
    turns = [
        lambda turn: theirs.append(easy_test(PrototypicalNetworks(), data, tasks, 10_000)),
        lambda turn: ours.append(mcl.evaluate(learner, tasks, 10_000, seed=turn).mean),
    ]
    times = in_turn(turns, 9)
    yield Row(
        "10,000 test episodes on 640-d features", "EasyFSL", *times, f"{np.mean(theirs):.1%}; {np.mean(ours):.1%}"
    )


def images(data_dir):
    tasks = Images("miniimagenet", grid=0, data_dir=data_dir)
    learner, network, data = mcl.ProtoNet(tasks.spec), conv4(3).eval(), Cached(tasks, "test")
    for index, block in enumerate(learner.encoder.backbone.blocks):
        network[4 * index].load_state_dict({"weight": block.kernel, "bias": torch.zeros(64)})
    mean, std = (torch.tensor(values)[:, None, None] for values in (learner.encoder.mean, learner.encoder.std))
    data.images.sub_(mean).div_(std)
    sampled, cached, ours = [], [], []

    def by_features(turn):
        frame = predict_embeddings(DataLoader(data, batch_size=128), network)
        frame["class_name"] = frame["class_name"].map(int)
        cached.append(easy_test(PrototypicalNetworks(), FeaturesDataset.from_dataframe(frame), tasks, 10_000))

    turns = [
        lambda turn: sampled.append(easy_test(PrototypicalNetworks(network), data, tasks, 20)),
        by_features,
        lambda turn: ours.append(mcl.evaluate(learner, tasks, 10_000, seed=turn).mean),
    ]
    sample, whole, seconds = in_turn(turns, 3)
    work = "10,000 miniImageNet test episodes from images"
    for route, theirs, scores in (("from 20 episodes", 500 * sample, sampled), ("cached features", whole, cached)):
        yield Row(work, f"EasyFSL, {route}", theirs, seconds, f"{np.mean(scores):.1%}; {np.mean(ours):.1%}")


RACES = [maml, rollouts, training, features, images]
