"""From flat settings to the tasks', the learner's and the recipe's own."""

from mcl import METHODS, Learner, Recipe, UserError
from mcl.runtime.plugins import own_name
from mcl.settings import check_names, redeclared, setting_names
from mcl.storage.building import methods
from mcl_tasks.domain import Domain, Settings

PARTS = ("tasks", "learner", "recipe")


def divide(domain: Domain, settings: Settings) -> tuple[type[Learner], dict[str, Settings]]:
    """The method, and each part's settings. The user's beat the preset's, which beat the defaults."""
    chosen = flattened(settings)
    chosen = domain.inherited(_plain(chosen)) | chosen
    method, preset = chosen.pop("method", None), chosen.pop("preset", "quick")
    plain = _plain(chosen)
    learner = methods(domain.methods).named(method or domain.default(plain) or next(iter(domain.methods)))
    if not isinstance(preset, str) or preset not in domain.presets:
        raise UserError(
            f"The preset '{preset}' does not exist for these tasks. Choose one of: {', '.join(domain.presets)}."
        )
    classes: dict[str, type] = dict(zip(PARTS, (domain.tasks, learner, Recipe), strict=True))
    parts = _preset(domain, preset, classes, plain)
    for name, value in chosen.items():
        for part in _takers(name, classes):
            parts[part][name.rpartition(".")[2]] = value
    return learner, parts


def flattened(settings: Settings) -> Settings:
    """{"learner": {"beta": 1}}, which is how TOML reads a dotted key, becomes {"learner.beta": 1}."""
    flat: Settings = {}
    for name, value in settings.items():
        nested = name in PARTS and isinstance(value, dict)
        flat |= {f"{name}.{key}": each for key, each in value.items()} if nested else {name: value}
    return flat


def _plain(settings: Settings) -> Settings:
    return {name.rpartition(".")[2]: value for name, value in settings.items()}


def _takers(name: str, classes: dict[str, type]) -> list[str]:
    """The one part that a setting belongs to. Only the seed is shared."""
    part, _, bare = name.rpartition(".")
    if part in classes:
        check_names([bare], classes[part])
        return [part]
    check_names([name], *classes.values())
    takers = [part for part, cls in classes.items() if name in setting_names(cls)]
    if len(takers) > 1 and name != "seed":
        spelled = " or ".join(f"{part}.{name}" for part in takers)
        raise UserError(f"'{name}' is a setting of the {' and the '.join(takers)}. Say which you mean: {spelled}.")
    return takers


def _preset(domain: Domain, preset: str, classes: dict[str, type], chosen: Settings) -> dict[str, Settings]:
    """A preset's settings by part. They are meant for the classes that it knows, not for what a subclass adds."""
    known = {*domain.methods.values(), *METHODS.values()}
    parent = next((cls for cls in classes["learner"].mro() if cls in known), None)
    meant = classes | {"learner": parent or Learner}
    parts: dict[str, Settings] = {part: {} for part in PARTS}
    method = parent.method if parent else str(own_name(classes["learner"]))
    for name, value in domain.presets[preset](method, chosen).items():
        try:
            takers = _takers(name, meant)
        except UserError as error:
            raise UserError(f"The preset '{preset}' is at fault: {error}") from None
        for part in takers:
            if not redeclared(classes[part], name.rpartition(".")[2]):
                parts[part][name.rpartition(".")[2]] = value
    return parts
