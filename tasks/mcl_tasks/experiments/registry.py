"""The domains by name: ours, those of installed plug-ins, and the user's own."""

from dataclasses import replace
from typing import Any

from mcl import METHODS, Tasks, UserError
from mcl.storage.building import Catalogue
from mcl_tasks.classification.presets import IMAGES, PRETRAINING
from mcl_tasks.domain import Domain, Settings
from mcl_tasks.regression.presets import GP, SINUSOID, TABLE
from mcl_tasks.reinforcement.presets import REINFORCEMENT

DOMAINS = {domain.tasks.name: domain for domain in (SINUSOID, TABLE, GP, REINFORCEMENT, IMAGES, PRETRAINING)}
COMMANDS = {"regress": "sinusoid", "navigate": "reinforcement", "classify": "images", "pretrain": "pretraining"}


def _as_domain(given: Any) -> Domain:
    """A subclass of one of our task families has that one's presets and plots."""
    if isinstance(given, Domain):
        return given
    if not (isinstance(given, type) and issubclass(given, Tasks)):
        raise UserError(f"A domain is a subclass of mcl.Tasks, and {given!r} is not. Give the class itself.")
    ours: dict[type, Domain] = {each.tasks: each for each in DOMAINS.values()}
    if parent := next((ours[cls] for cls in given.mro() if cls in ours), None):
        return replace(parent, tasks=given)
    return Domain(given, {"amcl": METHODS["amcl"]} | METHODS, changeable=given.protocol)


CATALOGUE = Catalogue("domain", "tasks", DOMAINS, "mcl.domains", _as_domain, lambda domain: domain.tasks)


def domain_named(domain: Any, settings: Settings | None = None) -> Domain:
    """What the user means by a training command, a domain's name, "module:Class", a `Tasks` class or a `Domain`."""
    if domain == "regress" and {"table", "task", "x", "y"}.intersection(settings or ()):
        return TABLE
    return CATALOGUE.named(COMMANDS.get(domain, domain) if isinstance(domain, str) else domain)
