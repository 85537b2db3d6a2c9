"""The reference models, on a problem's rows."""

import functools
import math

import numpy as np

from fitjax.analysis import references
from fitjax.api.problem import Problem
from fitjax.data.flat import flat_inputs
from fitjax.data.splits import Split


def reference_outputs(problem: Problem, name: str, split: Split, quick: bool = False) -> np.ndarray:
    """What a reference model that learnt a split's training rows gives for its scored rows."""
    examples, rng = problem.examples, np.random.default_rng(problem.recipe.seed)
    train = rng.permutation(split.train)[: references.MOST_ROWS]
    if name == references.CONSTANT:
        return references.constant_outputs(
            examples.task, examples.targets[train], len(split.scored)
        )
    # The rows may be more than memory holds.
    width = math.prod(examples.inputs.numbers.shape[1:]) * (not examples.layout.white)
    most = max(references.MOST_VALUES // max(width, 1), 100)
    train = train[:most]
    flat = functools.partial(flat_inputs, examples.layout, examples.scaler(train), examples.inputs)
    weights = None if examples.sample_weight is None else examples.sample_weight[train]
    predict = references.fit_reference(
        name, examples.task, flat(train), examples.targets[train], weights, quick
    )
    blocks = np.array_split(split.scored, -(-len(split.scored) // min(most, references.MOST_ROWS)))
    return np.concatenate([predict(flat(rows)) for rows in blocks])
