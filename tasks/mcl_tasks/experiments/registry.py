"""The domains by name: ours, those of installed plug-ins, and the user's own."""

from dataclasses import replace
from typing import Any

from mcl import METHODS, Tasks, UserError
from mcl.runtime.plugins import as_given, is_named, own_name, registered, resolve
from mcl.storage.building import Design
from mcl_tasks.classification.presets import IMAGES, PRETRAINING
from mcl_tasks.experiments.domain import Domain, Settings
from mcl_tasks.regression.presets import GP, SINUSOID, TABLE
from mcl_tasks.reinforcement.presets import REINFORCEMENT

DOMAINS = {domain.tasks.name: domain for domain in (SINUSOID, TABLE, GP, REINFORCEMENT, IMAGES, PRETRAINING)}
COMMANDS = {"regress": "sinusoid", "navigate": "reinforcement", "classify": "images", "pretrain": "pretraining"}


def domain_named(domain: Any, settings: Settings | None = None) -> Domain:
    """What the user means by a training command, a domain's name, "module:Class", a `Tasks` class or a `Domain`."""
    if isinstance(domain, str):
        if domain == "regress" and {"table", "task", "x", "y"}.intersection(settings or ()):
            return TABLE
        if (name := COMMANDS.get(domain, domain)) in DOMAINS:
            return DOMAINS[name]
        plugins = registered("mcl.domains")
        if domain not in plugins and ":" not in domain:
            names = ", ".join([*DOMAINS, *plugins])
            raise UserError(f"There is no domain '{domain}'. Choose one of: {names}, or give module:Class.")
        domain = plugins[domain].load() if domain in plugins else resolve(domain)
    if isinstance(domain, Domain):
        return domain
    if not (isinstance(domain, type) and issubclass(domain, Tasks)):
        raise UserError(f"A domain is a subclass of mcl.Tasks, and {domain!r} is not. Give the class itself.")
    ours: dict[type, Domain] = {each.tasks: each for each in DOMAINS.values()}
    if parent := next((ours[cls] for cls in domain.mro() if cls in ours), None):
        return replace(parent, tasks=domain)
    return Domain(domain, {"amcl": METHODS["amcl"]} | METHODS, changeable=domain.protocol)


def is_made_on(design: Design, domain: Domain) -> bool:
    """Format 1 noted a class of the user's own by its `name` alone."""
    return is_named(domain.tasks, design["class"]) if "class" in design else domain.tasks.name == design["name"]


def domain_of(design: Design, given: Any = None) -> Domain:
    """A stored run's domain: the one that the user gives, a registered one, or an installed plug-in."""
    name = str(design.get("class", design["name"]))
    if given is not None:
        if is_made_on(design, domain := domain_named(given)):
            return domain
        raise UserError(f"This was trained on {name}, not on {own_name(domain.tasks) or given}. Give that class.")
    if design["name"] in DOMAINS and is_made_on(design, DOMAINS[design["name"]]):
        return DOMAINS[design["name"]]
    for entry in registered("mcl.domains").values():
        if (entry.name == design["name"] or entry.value == name) and is_made_on(
            design, domain := domain_named(entry.load())
        ):
            return domain
    raise UserError(
        f"This was trained on tasks of your own ({name}), and a stored file never imports code. "
        f"Name them again: --domain {as_given(name)}, or tasks=Class in Python."
    )
