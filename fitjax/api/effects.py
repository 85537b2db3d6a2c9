"""Refusing a setting that would have no effect."""

from collections.abc import Callable, Sequence

from fitjax.config import DEFAULTS, OPTIMIZERS, Recipe
from fitjax.engine.hyper import dropout_rates
from fitjax.errors import InputError
from fitjax.extension import named_parameters, positional
from fitjax.models.network import Network


def _stops(recipe: Recipe) -> bool:
    return recipe.patience is not None


def _is_patient(recipe: Recipe) -> bool:
    return _stops(recipe) and recipe.stop_rule is None


_NEEDS: dict[str, tuple[str, Callable[[Recipe], bool]]] = {
    "momentum": ("the sgd or rmsprop optimizer", lambda r: r.optimizer in ("sgd", "rmsprop")),
    "nesterov": ("a `momentum` above 0", lambda r: r.momentum > 0),
    "warmup_epochs": ("a warm-up schedule", lambda r: r.schedule in ("warmup", "warmup_cosine")),
    "proximal": ("an `l1` above 0", lambda r: bool(r.l1)),
    "min_delta": ("early stopping by patience", _is_patient),
    "baseline": ("early stopping by patience", _is_patient),
    "stop_rule": ("early stopping, which `patience=None` turns off", _stops),
    "plateau_factor": ("`plateau_patience`", lambda r: r.plateau_patience is not None),
    "watch_from": ("early stopping", _stops),
    "label_smoothing": ("the task's own `loss`", lambda r: r.loss is None),
}


def check_effects(settings: Sequence[tuple[Network, Recipe]]) -> None:
    """A setting must have an effect in at least one of the recipes that set it."""
    recipes = [recipe for _, recipe in settings]
    _check_extra(settings)
    check_sampling([(net, recipe) for net, recipe in settings if recipe.mc_dropout])
    for name, (need, is_met) in _NEEDS.items():
        setting_it = [recipe for recipe in recipes if getattr(recipe, name) != DEFAULTS[name]]
        if setting_it and not any(map(is_met, setting_it)):
            raise InputError(f"`{name}` has no effect without {need}. Add that, or leave it out.")
    patient = [recipe for recipe in recipes if recipe.patience not in (None, DEFAULTS["patience"])]
    if patient and not any(map(_is_patient, patient)):
        raise InputError("`stop_rule` takes the place of `patience`. Leave one out.")
    if any(r.plateau_patience for r in recipes) and all(
        _is_patient(r) and r.plateau_patience >= r.patience  # type: ignore[operator]
        for r in recipes
        if r.plateau_patience
    ):
        raise InputError(
            "Early stopping would end training before a plateau lowers the rate. Make "
            "`plateau_patience` less than `patience`."
        )
    for recipe in recipes:
        if _stops(recipe) and recipe.epochs and recipe.watch_from > recipe.epochs:
            raise InputError(
                f"`watch_from` is epoch {recipe.watch_from}, but training ends after epoch "
                f"{recipe.epochs}. Lower it, or raise `epochs`."
            )
        if recipe.epochs and (recipe.swa_from or 0) > recipe.epochs:
            raise InputError(
                f"`swa_from` is epoch {recipe.swa_from}, but training ends after epoch "
                f"{recipe.epochs}. Lower it, or raise `epochs`."
            )
        if callable(recipe.optimizer) and (recipe.proximal or recipe.group_l1):
            raise InputError(
                "`proximal` and `group_l1` must know the optimizer's step size, which a factory "
                f"hides. Name one of {', '.join(OPTIMIZERS)}."
            )


def extra_taken(recipe: Recipe, point: str, function: object) -> set[str]:
    return set(named_parameters(function, positional(point, function), recipe.extra or {}))


def _check_extra(settings: Sequence[tuple[Network, Recipe]]) -> None:
    given, taken = set[str](), set[str]()
    for net, recipe in settings:
        if not (recipe.extra or {}).keys() <= taken:
            given |= (recipe.extra or {}).keys()
            taken = taken.union(
                net.keywords, *(extra_taken(recipe, *own) for own in recipe.functions)
            )
    if unused := sorted(given - taken):
        raise InputError(
            f"`extra` has {unused[0]!r}, which none of your functions takes, nor the model's call. "
            "Name it among the parameters of one, or leave it out."
        )


def check_sampling(settings: Sequence[tuple[Network, Recipe]]) -> None:
    is_on = (
        net.sampled & rates.keys()
        for net, recipe in settings
        for rates in dropout_rates(recipe, net).values()
    )
    if settings and not any(is_on):
        raise InputError(
            "Monte Carlo dropout needs a rate above 0, at a Dropout layer that the model calls in "
            "inference mode too. Set `dropout`."
        )
