"""Small learners and episodes in double precision."""

import mcl
from mcl.checks import problems
from mcl.checks.contract import in_double


def toy(method, problem, *, shots=2, outputs=1, shake=0.2, **options):
    """A learner in eval mode, a support and a query. `problem` is "values", "actions", "classes" or "maps"."""
    with in_double():
        return problems.toy(mcl.METHODS[method], problems.spec_of(problem, shots, outputs), problem, options, shake)
