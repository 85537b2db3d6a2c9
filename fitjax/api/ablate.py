"""`ablate`: what does each ingredient of a recipe add?"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fitjax import config
from fitjax.api import storage
from fitjax.api.call import recorded
from fitjax.api.effects import extra_taken
from fitjax.api.posing import pose
from fitjax.api.problem import USUAL_SHARE, Problem
from fitjax.api.remedies import REGULARIZERS, Changes
from fitjax.api.study import Design, Study
from fitjax.api.sweep import folds_for, run_study
from fitjax.augmentations import PREFIX
from fitjax.config import DEFAULTS, Recipe
from fitjax.errors import InputError, unknown
from fitjax.extension import EXTRA, POINTS, functions_in
from fitjax.models import network
from fitjax.wording import setting_text

ALL_ON, ALL_OFF = "all on", "all off"
OTHER_INGREDIENTS = ("class_weight", "clip_norm", "bins", "ema", "swa_from", "mc_dropout", "freeze")


@recorded("ablate")
def ablate(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    recipe: Recipe | None = None,
    ingredients: Sequence[str] | Mapping[str, Any] | None = None,
    cv: Any = 5,
    repeats: int | None = None,
    seeds: int | Sequence[int] = 1,
    validation: float | None = USUAL_SHARE,
    test: Any = None,
    out: storage.Out | None = None,
    **keywords: Any,
) -> Study:
    """Cross-validate a recipe with everything on, with each ingredient off, and with all off.

    Every variant trains on the same rows, so `difference` is the paired effect of the removal.

    Args:
        model: As for `sweep`, as are the arguments that are not listed.
        data: Likewise.
        ingredients: Some of the names that are found by default: each regulariser and
            `augment.<name>` that is on, `early stopping`, `plateau`, `schedule`, `class_weight`,
            `clip_norm`, `bins`, `ema`, `swa_from`, `mc_dropout`, `freeze`, `batch_norm`, each of
            `extra`, which goes to 0, and each function that takes none of those. `augment` is all
            augmentations as one. Or a mapping from any setting to the value that turns it off.
        repeats: By default 2, where `cv` is a count of shuffled folds.

    >>> from fitjax import Linear
    >>> study = ablate(Linear(), "sklearn:wine", l1=1e-3, l2=1e-2, patience=None, epochs=5)
    >>> study.summary()["variant"].tolist()
    ['all on', 'without l1', 'without l2', 'all off']
    """
    problem = pose(model, data, y, recipe, validation=validation, test=test, cv=cv, **keywords)
    switches = _switches(problem, ingredients)
    variants: dict[str, Changes] = {ALL_ON: {}}
    variants |= {f"without {name}": off for name, off in switches.items()}
    variants[ALL_OFF] = _together(switches.values())
    settings = [problem.setting(changes) for changes in variants.values()]
    for name, setting in zip(switches, settings[1:], strict=False):
        if setting == settings[0]:
            raise InputError(f"Turning `{name}` off changes nothing. Set it in the recipe first.")
    if len(switches) == 1:  # removing it is removing all
        del variants[next(name for name in variants if name.startswith("without"))], settings[1]

    folds = folds_for(problem, settings, cv, repeats, seeds).on_equal_rows()
    asked = [
        trial
        for name, setting in zip(variants, settings, strict=True)
        for trial in folds.trials({"variant": name}, setting)
    ]
    return run_study(
        "ablate",
        problem,
        folds,
        [asked],
        Design(settings),
        out,
        lambda _: {"ingredients": list(switches)},
    )


def _together(switches: Iterable[Changes]) -> Changes:
    changes: dict[str, Any] = {}
    for name, value in (item for off in switches for item in off.items()):
        if name in POINTS and name in changes:  # each leaves the functions that the other removes
            value = [own for own in value or () if own in (changes[name] or ())] or None
        changes[name] = value
    return changes


def _switches(problem: Problem, asked: Any) -> dict[str, Changes]:
    """For each ingredient, the changes that turn it off."""
    if isinstance(asked, Mapping):
        found: dict[str, Changes] = {name: {name: off} for name, off in asked.items()}
    else:
        found = _found(problem)
    if asked is not None and not isinstance(asked, Mapping):
        names = [asked] if isinstance(asked, str) else asked
        names = ["early stopping" if name == "patience" else name for name in names]
        if problem.recipe.augment:
            found["augment"] = {"augment": None}
        for name in names:
            if name not in found:
                raise unknown("ingredient in this recipe called", name, found)
        found = {name: found[name] for name in names}
    if not found:
        raise InputError("There is nothing to turn off. Give a recipe with some regularisers.")
    return found


def _found(problem: Problem) -> dict[str, Changes]:
    net, recipe = problem.setting({})
    in_effect = dict(vars(recipe))
    if recipe.dropout is None:
        in_effect["dropout"] = any(net.dropout.values())
    if recipe.weight_decay is None:
        in_effect["weight_decay"] = recipe.optimizer == "adamw"
    off = DEFAULTS | {"dropout": 0.0, "weight_decay": 0.0}
    found: dict[str, Changes] = {
        name: {name: off[name]} for name in (*REGULARIZERS, *OTHER_INGREDIENTS) if in_effect[name]
    }
    found |= {f"{PREFIX}{name}": {f"{PREFIX}{name}": None} for name in recipe.augment or ()}
    # 0 turns a user's own strength off within the program. A function that has none is removed.
    found |= {
        name: {f"{EXTRA}{name}": 0.0} for name, value in (recipe.extra or {}).items() if value
    }
    for number, (point, function) in enumerate(recipe.functions, 1):
        if point not in ("augment", "stop_rule") and not extra_taken(recipe, point, function):
            others = [own for own in functions_in(getattr(recipe, point)) if own is not function]
            name = f"{point} {setting_text(function)}" if others else point
            found[f"{name} {number}" if name in found else name] = {point: others or None}
    if recipe.patience is not None:
        found["early stopping"] = config.NO_STOPPING
    if recipe.plateau_patience:
        found["plateau"] = config.NO_PLATEAU
    if recipe.schedule != "constant":
        found["schedule"] = {"schedule": "constant", "warmup_epochs": None}
    if network.fields(net.source).get("batch_norm") is True:
        found["batch_norm"] = {"model.batch_norm": False}
    return found
