"""What `tune` searches: ranges and choices by setting, and their defaults."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from fitjax.api.problem import Problem
from fitjax.errors import InputError
from fitjax.models.dense import MLP, Linear
from fitjax.paths import strengths_by_path

FEWEST_BINS, MOST_BINS = 8, 48
USUALLY_SEARCHED = (
    "learning_rate",
    "l1",
    "l2",
    "weight_decay",
    "dropout",
    "bins",
    "augment.flip",
    "augment.shift",
)
MOST_RAMPS = 2_000  # inputs that the default space may add


class Range(NamedTuple):
    low: float
    high: float

    @property
    def is_whole(self) -> bool:
        return all(isinstance(end, Integral) for end in self)

    @property
    def is_log(self) -> bool:
        return 0 < 10 * self.low <= self.high


Space = dict[str, Range | list[Any]]
WHOLE_SETTINGS = (
    "epochs",
    "batch_size",
    "patience",
    "plateau_patience",
    "watch_from",
    "bins",
    "accumulate",
    "swa_from",
    "mc_dropout",
)


def default_space(problem: Problem) -> Space:
    """The rate and the regularisers that the model can take, less those that the user has set."""
    net, recipe = problem.setting({})
    assert recipe.epochs and recipe.batch_size
    rows = len(problem.rows)
    space: Space = {"learning_rate": Range(3e-4, 3e-2)}
    if strengths_by_path(1.0, net.shapes.params):
        # A penalty stands for a prior, which weighs as 1 / rows against a mean loss.
        space["l1"] = Range(_rounded(0.003 / rows), _rounded(3 / rows))
        space["l2"] = Range(_rounded(0.003 / rows), _rounded(10 / rows))
        space["weight_decay"] = Range(1e-3, 1.0)
    if net.dropout:
        space["dropout"] = Range(0.0, 0.5)
    bins = min(max(round(rows**0.5 / 2), FEWEST_BINS), MOST_BINS)
    ramps = problem.examples.layout.bin_counts(bins).sum()
    # A user's own model may expect its inputs as they are.
    if isinstance(net.source, MLP | Linear) and problem.params is None and 0 < ramps <= MOST_RAMPS:
        space["bins"] = [None, bins]
    if problem.examples.layout.white and not (recipe.augment or "augment" in problem.call.options):
        space |= {"augment.flip": [0.0, 0.5], "augment.shift": Range(0.0, 0.2)}
    given = problem.call.options.keys() | problem.recipe.changes().keys()
    return {name: space[name] for name in USUALLY_SEARCHED if name in space and name not in given}


def read_space(given: Any) -> Space:
    """A tuple of two numbers, or the text `low..high`, is a range. A list gives choices."""
    if not isinstance(given, Mapping) or not given:
        raise InputError(
            "`space` must map settings to ranges or choices, as in "
            "{'l2': (1e-6, 1e-1), 'dropout': [0, 0.5]}."
        )
    if "seed" in given:
        raise InputError("The best seed is only the luckiest. Leave it out, or give `seeds`.")
    return {name: _dimension(name, values) for name, values in given.items()}


def corners(space: Space) -> list[dict[str, Any]]:
    """Points that between them hold every choice, and both ends of every range."""
    return [
        {name: values[min(place, len(values) - 1)] for name, values in space.items()}
        for place in range(max(map(len, space.values())))
    ]


def propose(trial: Any, space: Space) -> dict[str, Any]:
    """Ask an Optuna trial for a point. Numbers get three digits, so that they can be typed."""
    point = {}
    for name, values in space.items():
        if not isinstance(values, Range):
            point[name] = values[trial.suggest_categorical(name, range(len(values)))]
        elif values.is_whole:
            point[name] = trial.suggest_int(name, *values, log=values.is_log)
        else:
            drawn = _rounded(trial.suggest_float(name, *values, log=values.is_log))
            point[name] = min(max(drawn, values.low), values.high)
    return point


def _dimension(name: str, values: Any) -> Range | list[Any]:
    if isinstance(values, list) and len(values) == 1 and ".." in str(values[0]):
        values = values[0]
    if isinstance(values, str) and ".." in values:
        try:
            ends = [float(end) for end in values.split("..")]
        except ValueError:
            ends = []
        values = tuple(int(end) if end.is_integer() else end for end in ends)
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, tuple) and len(values) == 2 and all(isinstance(v, Real) for v in values):
        if not values[0] < values[1]:
            raise InputError(f"The range of `{name}` must go from low to high, not {values!r}.")
        counts = name in WHOLE_SETTINGS or name.startswith("model.")
        return Range(*(values if counts else map(float, values)))
    if not isinstance(values, Sequence) or isinstance(values, str) or len(values) < 2:
        raise InputError(
            f"Give `{name}` a range, as (low, high) or 'low..high', or a list of two or more "
            "choices."
        )
    return [tuple(value) if isinstance(value, list) else value for value in values]


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
