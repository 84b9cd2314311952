"""The methods. A new one is a `Learner` in a file of its own, and its name in `METHODS`."""

from mcl.learners.base import Learner
from mcl.learners.conditioned import CAVIA, Concat, Pooled
from mcl.learners.gradient import ANIL, MAML, MetaSGD
from mcl.learners.l2ae import L2AE, L2AED
from mcl.learners.mcl import AMCL, MCL
from mcl.learners.metric import Cosine, Matching, ProtoNet, Relation
from mcl.learners.processes.mixture import AMCLProcess
from mcl.learners.recurrent import RL2
from mcl.learners.ridge import AMCLRidge
from mcl.learners.whitened import Whitened

_LEARNERS: list[type[Learner]] = [
    *(MCL, AMCL, AMCLRidge, AMCLProcess, L2AE, L2AED),
    *(ProtoNet, Cosine, Whitened, Matching, Relation),
    *(MAML, ANIL, MetaSGD, CAVIA, Concat, Pooled, RL2),
]
METHODS = {learner.method: learner for learner in _LEARNERS}
