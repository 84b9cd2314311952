"""Few-shot learning from meta-components. This core knows no domain; `mcl_tasks` holds those.

    prediction = combine(scores(support), components(x))

A method is a kind of component and a way to score it. `mcl.learners` pairs them.

    method         components                       scores                                     default for
    mcl            linear heads (components.py)     cosine to a summary of sets.py
    amcl           the same                         that, then descent (inner.py)              sinusoids, navigation,
                                                                                               image episodes
                   online, heads for rewards too    theirs are solved for (posterior.py)       online meta-RL
    amcl-ridge     for values, the same             solved for (posterior.py)
                   for classes, layers (kernels.py) descent on the leave-one-out loss          photos, texts, vectors
    amcl-process   processes (processes.py)         evidence, by Bayes' rule                   tables
"""

from mcl.checks.contract import check_learner
from mcl.components import MetaComponents
from mcl.encoders.base import MLP, Encoder
from mcl.encoders.scope import Scope
from mcl.errors import UserError
from mcl.intervals import Score
from mcl.learners import METHODS
from mcl.learners.base import HeadLearner, Learner
from mcl.learners.conditioned import CAVIA, Concat, Pooled
from mcl.learners.gradient import ANIL, MAML, MetaSGD
from mcl.learners.l2ae import L2AE, L2AED
from mcl.learners.mcl import AMCL, MCL
from mcl.learners.metric import Cosine, Matching, ProtoNet, Relation
from mcl.learners.online import Memory, Online
from mcl.learners.processes.mixture import AMCLProcess
from mcl.learners.recurrent import RL2
from mcl.learners.ridge import AMCLRidge
from mcl.learners.whitened import Whitened
from mcl.protocol import Examples, Given, Spec
from mcl.random import TaskRandom
from mcl.recipe import Recipe
from mcl.tasks import Tasks
from mcl.training.engine import train
from mcl.training.evaluation import evaluate

__all__ = [
    "AMCL", "ANIL", "CAVIA", "L2AE", "L2AED", "MAML", "MCL", "METHODS", "MLP", "RL2", "AMCLProcess", "AMCLRidge",
    "Concat", "Cosine", "Encoder", "Examples", "Given", "HeadLearner", "Learner", "Matching", "Memory",
    "MetaComponents", "MetaSGD", "Online", "Pooled", "ProtoNet", "Recipe", "Relation", "Scope", "Score", "Spec",
    "TaskRandom", "Tasks", "UserError", "Whitened", "check_learner", "evaluate", "train",
]  # fmt: skip
