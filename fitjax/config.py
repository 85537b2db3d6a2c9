"""`Recipe`: every choice about how a model is trained."""

import dataclasses
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from fitjax.augmentations import AUGMENTATIONS, PREFIX, read_augment
from fitjax.errors import InputError, unknown

Strength = float | Mapping[str, float]
MOST_BINS = 256
OPTIMIZERS = ("adam", "adamw", "rmsprop", "sgd")
PRECHELT_RULE = re.compile(r"(GL|PQ)_?(\d*\.?\d+)|(UP)_?([1-9]\d*)", re.IGNORECASE)
PRECISIONS = {"float32": "float32", "bfloat16": "bfloat16", "bf16": "bfloat16"}
SCHEDULES = ("constant", "cosine", "warmup", "warmup_cosine")


class Allowed(NamedTuple):
    """The values that a setting takes: in words, and as a test."""

    words: str
    test: Callable[[Any], bool]

    def check(self, name: str, value: Any) -> None:
        if not self.test(value):
            raise InputError(f"`{name}` must be {self.words}, not {value!r:.80}.")

    def or_none(self) -> "Allowed":
        return Allowed(f"{self.words}, or None", lambda value: value is None or self.test(value))

    def per_layer(self) -> "Allowed":
        def test(value: Any) -> bool:
            if isinstance(value, Mapping):
                return all(isinstance(glob, str) and self.test(v) for glob, v in value.items())
            return self.test(value)

        return Allowed(f"{self.words}, or a mapping from layer patterns to such numbers", test)


def _number(words: str, test: Callable[[Any], bool], kind: type = Real) -> Allowed:
    return Allowed(words, lambda v: isinstance(v, kind) and not isinstance(v, bool) and test(v))


def _one_of(names: Sequence[str]) -> Allowed:
    return Allowed(
        f"one of {', '.join(names)}, or a hashable function",
        lambda v: isinstance(v, Hashable) and (callable(v) or v in names),
    )


def _is_class_weight(value: Any) -> bool:
    if isinstance(value, str):
        return value == "balanced"
    weights = value.values() if isinstance(value, Mapping) else value
    are_weights = hasattr(weights, "__len__") and all(map(NON_NEGATIVE.test, weights))
    return are_weights and (isinstance(value, Mapping) or any(weights))


FINITE = _number("a finite number", math.isfinite)
POSITIVE = _number("a finite number above 0", lambda v: 0 < v < math.inf)
NON_NEGATIVE = _number("a finite number, 0 or more", lambda v: 0 <= v < math.inf)
LIMIT = _number("a number above 0", lambda v: v > 0)
RATE = _number("a number from 0 up to, but not including, 1", lambda v: 0 <= v < 1)
SHARE = _number("a share between 0 and 1", lambda v: 0 < v < 1)
COUNT = _number("a whole number from 1 to 2**31 - 1", lambda v: 1 <= v < 2**31, Integral)
WHOLE = _number("a whole number from 0 to 2**31 - 1", lambda v: 0 <= v < 2**31, Integral)
BINS = _number("a whole number from 2 to 256", lambda v: 2 <= v <= MOST_BINS, Integral)
SWITCH = Allowed("true or false", lambda v: isinstance(v, bool))
TEXT = Allowed("a name", lambda v: isinstance(v, str))
STOP_RULE = Allowed(
    "GL, PQ or UP with its threshold, such as 'GL5', 'PQ0.5' or 'UP3'",
    lambda v: isinstance(v, str) and bool(PRECHELT_RULE.fullmatch(v)),
)
PRECISION = Allowed("float32 or bfloat16", lambda v: isinstance(v, str) and v in PRECISIONS)
ANY = Allowed("", lambda v: True)
CLASS_WEIGHT = Allowed("'balanced', a weight per class, or {label: weight}", _is_class_weight)


def _setting(default: Any, allowed: Allowed, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"allowed": allowed, "help": help})


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Recipe:
    """How to train. Each field is also a keyword, a flag, a YAML key and a grid key.

    A penalty, `weight_decay` or `max_norm` is a number, for every `kernel` and `embedding`, or a
    mapping from globs over parameter paths to numbers, in which the last match wins.

    >>> Recipe(l2={"Dense_0/kernel": 0.01}).replace(dropout=0.2)
    Recipe(l2={'Dense_0/kernel': 0.01}, dropout=0.2)
    """

    optimizer: str | Callable[..., Any] = _setting(
        "adam", _one_of(OPTIMIZERS), "adam, adamw, rmsprop, sgd, or an optax factory of the rate"
    )
    learning_rate: float = _setting(1e-3, POSITIVE, "the rate at the schedule's peak")
    momentum: float = _setting(0.0, RATE, "momentum of sgd and rmsprop")
    nesterov: bool = _setting(False, SWITCH, "use Nesterov's form of momentum")
    schedule: str | Callable[..., Any] = _setting(
        "constant",
        _one_of(SCHEDULES),
        "constant, cosine, warmup, warmup_cosine, or a function from the step to a factor",
    )
    warmup_epochs: float | None = _setting(
        None, POSITIVE.or_none(), "length of the warm-up; unset, 5% of the epochs"
    )
    epochs: int | None = _setting(
        None, COUNT.or_none(), "most passes over the training rows; unset, chosen from their number"
    )
    batch_size: int | None = _setting(
        None, COUNT.or_none(), "rows per step; unset, chosen from the number of rows"
    )
    accumulate: int = _setting(1, COUNT, "batches whose gradients make one step")
    precision: str = _setting(
        "float32", PRECISION, "float32, or bfloat16 to compute in that and keep float32 weights"
    )
    clip_norm: float | None = _setting(None, LIMIT.or_none(), "largest global gradient norm")

    l1: Strength = _setting(0.0, NON_NEGATIVE.per_layer(), "adds l1 * sum|w| to the mean loss")
    l2: Strength = _setting(0.0, NON_NEGATIVE.per_layer(), "adds l2 * sum w^2 to the mean loss")
    proximal: bool = _setting(False, SWITCH, "apply l1 by soft thresholds, for exact zeros")
    group_l1: Strength = _setting(
        0.0, NON_NEGATIVE.per_layer(), "penalty on each input feature's norm; removes features"
    )
    weight_decay: Strength | None = _setting(
        None, NON_NEGATIVE.per_layer().or_none(), "decoupled decay; unset, 1e-4 for adamw, else 0"
    )
    max_norm: Strength | None = _setting(
        None, LIMIT.per_layer().or_none(), "largest norm of a unit's incoming weights"
    )
    dropout: Strength | None = _setting(
        None, RATE.per_layer().or_none(), "share of hidden units dropped; unset, the model's own"
    )
    input_dropout: float = _setting(0.0, RATE, "share of inputs dropped")
    input_noise: float = _setting(0.0, NON_NEGATIVE, "deviation of noise on the scaled inputs")
    augment: Any = _setting(
        None, ANY, "changes to training images, as in: flip rotation=0.1; or mixup, or a function"
    )
    label_smoothing: float = _setting(0.0, RATE, "share of each label spread over all classes")
    class_weight: str | Sequence[float] | Mapping[Any, float] | None = _setting(
        None, CLASS_WEIGHT.or_none(), "balanced, a weight per class, or {label: weight}"
    )

    patience: int | None = _setting(
        10, WHOLE.or_none(), "epochs without progress before stopping; None trains to the end"
    )
    min_delta: float = _setting(0.0, NON_NEGATIVE, "the gain that counts as progress")
    baseline: float | None = _setting(None, FINITE.or_none(), "only values past this are progress")
    watch_from: int = _setting(1, COUNT, "the first epoch that early stopping looks at")
    monitor: str = _setting("val_loss", TEXT, "what early stopping watches and studies rank by")
    stop_rule: str | None = _setting(
        None, STOP_RULE.or_none(), "one of Prechelt's rules in place of patience: GL5, PQ0.5, UP3"
    )
    plateau_patience: int | None = _setting(
        None, COUNT.or_none(), "epochs without a new best before the rate is lowered"
    )
    plateau_factor: float = _setting(0.5, SHARE, "what the rate is then multiplied by")
    time_budget: float | None = _setting(
        None, POSITIVE.or_none(), "seconds of training after which it stops"
    )

    shuffle: bool = _setting(True, SWITCH, "a new row order each epoch")
    standardize: bool = _setting(True, SWITCH, "scale numbers, and a regression target")
    bins: int | None = _setting(
        None, BINS.or_none(), "also give each number as this many ramps between its quantiles"
    )
    seed: int = _setting(0, WHOLE, "seeds the splits, starting weights, row order and masks")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if hasattr(value, "tolist"):  # NumPy's and JAX's numbers
                object.__setattr__(self, field.name, value := value.tolist())
            field.metadata["allowed"].check(field.name, value)
        object.__setattr__(self, "augment", read_augment(self.augment))
        object.__setattr__(self, "precision", PRECISIONS[self.precision])

    def replace(self, **changes: Any) -> "Recipe":
        """A copy with some settings changed. `augment.<name>` changes one augmentation."""
        for name in changes:
            if not is_setting(name):
                raise unknown("setting", name, DEFAULTS)
        single = {n.removeprefix(PREFIX): changes.pop(n) for n in [*changes] if n not in DEFAULTS}
        if single:
            changes["augment"] = {
                **(read_augment(changes.get("augment", self.augment)) or {}),
                **single,
            }
        return dataclasses.replace(self, **changes)

    def flat(self) -> dict[str, Any]:
        """Every setting, with each augmentation by itself, as `replace` takes them."""
        each = dict.fromkeys(AUGMENTATIONS, 0.0) | (self.augment or {})
        others = {name: value for name, value in vars(self).items() if name != "augment"}
        return others | {f"{PREFIX}{name}": value for name, value in each.items()}

    @property
    def step_rows(self) -> int:
        """The rows behind one update, once `batch_size` is set."""
        assert self.batch_size is not None
        return self.batch_size * self.accumulate

    def changes(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        return {name: value for name, value in vars(self).items() if value != DEFAULTS[name]}

    @property
    def watches(self) -> bool:
        """Whether validation rows have a say in training, and so cannot also score it."""
        return self.patience is not None or self.plateau_patience is not None

    def __repr__(self) -> str:
        return f"Recipe({', '.join(f'{k}={v!r}' for k, v in self.changes().items())})"


DEFAULTS = {field.name: field.default for field in dataclasses.fields(Recipe)}
NO_STOPPING: dict[str, Any] = {"patience": None} | {
    name: DEFAULTS[name] for name in ("min_delta", "baseline", "watch_from", "stop_rule")
}
NO_PLATEAU = {name: DEFAULTS[name] for name in ("plateau_patience", "plateau_factor")}


def read_bytes(name: str, amount: Any) -> float | None:
    """A size, as a number or with its unit.

    >>> read_bytes("memory", "1.5 GB")
    1500000000.0
    """
    if found := re.fullmatch(r"(\d+\.?\d*) ?([kmgt])(i?)b?", str(amount).strip().lower()):
        amount = float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1)
    Allowed("a size such as 4GB, or a number of bytes", POSITIVE.or_none().test).check(name, amount)
    return amount


def is_setting(name: str) -> bool:
    return name in DEFAULTS or name.startswith(PREFIX)


def sized(recipe: Recipe, rows: int, of_images: bool = False) -> Recipe:
    """Fill in the batch size and the epochs, where unset, for a data set of this many rows."""
    batch_size = recipe.batch_size or min(
        max(2 ** round(math.log2(rows / 64)), 32), 128 if of_images else 256
    )
    epochs = recipe.epochs or (200 if rows <= 5_000 and not of_images else 100)
    return recipe.replace(batch_size=batch_size, epochs=epochs)


def within(recipe: Recipe, rows: int) -> Recipe:
    """A batch larger than the training set is the whole set, once."""
    if recipe.step_rows <= rows:
        return recipe
    size = min(recipe.batch_size or rows, rows)
    return recipe.replace(batch_size=size, accumulate=-(-rows // size))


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
}


def check_effects(recipes: Sequence[Recipe]) -> None:
    """Refuse a setting that would have no effect in any of the recipes that set it."""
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
        if callable(recipe.optimizer) and (recipe.proximal or recipe.group_l1):
            raise InputError(
                "`proximal` and `group_l1` must know the optimizer's step size, which a factory "
                f"hides. Name one of {', '.join(OPTIMIZERS)}."
            )
