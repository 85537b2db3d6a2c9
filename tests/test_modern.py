"""The modern regularisers against their formulas, through `fit` where a step can be worked out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj
from fitjax import regularize

WHOLE_BATCH = {
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "batch_size": 120,
    "validation": None,
    "standardize": False,
}


def flat(params):
    return np.append(params["Dense_0"]["kernel"], params["Dense_0"]["bias"])


def descent(regression, steps, radius=0.0):
    """Least squares from zero weights."""
    x, y = np.column_stack([regression[0], np.ones(120)]), regression[1]
    path = [np.zeros(7)]
    for _ in range(steps):
        gradient = 2 * x.T @ (x @ path[-1] - y) / 120
        climbed = path[-1] + radius * gradient / np.linalg.norm(gradient)
        path.append(path[-1] - 0.1 * 2 * x.T @ (x @ climbed - y) / 120)
    return np.array(path[1:])


@pytest.mark.parametrize("pieces", [1, 2])
def test_sam_descends_along_the_gradient_at_the_climbed_weights(regression, pieces):
    options = WHOLE_BATCH | {"batch_size": 120 // pieces, "accumulate": pieces}
    run = fj.fit(fj.Linear(), *regression, sam=0.5, epochs=4, **options)
    assert_allclose(flat(run.params), descent(regression, 4, 0.5)[-1], atol=1e-5)
    assert regularize.sam(jnp.zeros(2), jnp.ones(2), jnp.zeros_like, 0.5).tolist() == [0, 0]


def test_ema_and_swa_are_weighted_and_even_means_of_the_path(regression):
    path = descent(regression, 6)
    ema = fj.fit(fj.Linear(), *regression, ema=0.7, epochs=6, **WHOLE_BATCH)
    assert_allclose(flat(ema.params), np.average(path, 0, 0.7 ** np.arange(6)[::-1]), atol=1e-5)
    swa = fj.fit(fj.Linear(), *regression, swa_from=3, epochs=6, **WHOLE_BATCH)
    assert_allclose(flat(swa.params), path[2:].mean(axis=0), atol=1e-5)


def test_an_average_has_the_batch_statistics_of_its_own_weights(binary):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            hidden = nn.Dense(4)(x)
            return nn.Dense(1)(nn.BatchNorm(momentum=0.5)(hidden))

    options = {
        "batch_size": 160,
        "validation": None,
        "learning_rate": 0.01,
        "l2": 0.3,
        "epochs": 200,
    }
    run = fj.fit(Net(), *binary, swa_from=1, **options)
    hidden = run.transform(binary[0]) @ run.params["Dense_0"]["kernel"]
    assert_allclose(run.state["batch_stats"]["BatchNorm_0"]["var"], hidden.var(axis=0), rtol=0.1)
    moving = fj.fit(Net(), *binary, **options).state["batch_stats"]["BatchNorm_0"]["var"]
    assert not np.allclose(moving, hidden.var(axis=0), rtol=0.3)


def test_activity_penalties_add_keras_sum_over_units(binary):
    run = fj.fit(
        fj.MLP((6,)),
        *binary,
        activity_l1=0.1,
        activity_l2=0.2,
        epochs=1,
        learning_rate=1e-12,
        batch_size=50,
        validation=None,
    )
    layer = run.params["Dense_0"]
    hidden = np.maximum(run.transform(binary[0]) @ layer["kernel"] + layer["bias"], 0)
    expected = (0.1 * hidden + 0.2 * hidden**2).sum(axis=1).mean()
    assert run.history.objective[0] - run.history.train_loss[0] == pytest.approx(expected, 1e-4)


def test_gaussian_dropout_has_dropouts_moments_and_spatial_dropout_takes_whole_channels():
    key, ones = jax.random.key(0), jnp.ones((200, 3, 4, 50))
    noisy = regularize.gaussian_dropout(key, ones, 0.2)
    assert (noisy.mean(), noisy.var()) == pytest.approx((1, 0.25), abs=0.01)
    dropped = np.asarray(regularize.spatial_dropout(key, ones, 0.2))
    assert set(dropped.mean(axis=(1, 2)).ravel()) == {0, 1.25}
    assert dropped.mean() == pytest.approx(1, abs=0.02)


def test_each_is_ablated_in_one_program_and_off_is_as_if_absent(programs):
    rng = np.random.default_rng(0)
    data = rng.integers(256, size=(40, 6, 6), dtype=np.uint8), np.arange(40) % 2
    model, options = (
        fj.CNN((3,), head=0, batch_norm=True),
        {"cv": 2, "epochs": 2, "batch_size": 10, "patience": None, "learning_rate": 0.02},
    )
    on = {
        "gaussian_dropout": 0.2,
        "spatial_dropout": 0.2,
        "activity_l1": 0.01,
        "activity_l2": 0.01,
        "sam": 0.1,
        "ema": 0.5,
        "swa_from": 1,
    }
    losses = fj.ablate(model, *data, ingredients=[*on], repeats=1, **on, **options).summary().loss
    assert (losses.nunique(), len(programs)) == (len(on) + 2, 1)
    alone = fj.cross_validate(model, *data, **options).summary().loss[0]
    assert losses.iloc[-1] == pytest.approx(alone, 1e-5)


def test_monte_carlo_dropout_has_the_moments_of_its_masks(regression, tmp_path):
    x, y = regression
    run = fj.fit(
        fj.MLP((8,)),
        x,
        y,
        dropout=0.2,
        mc_dropout=3,
        epochs=3,
        standardize=False,
        validation=(x, y),
        out=tmp_path,
    )
    first, last = run.params["Dense_0"], run.params["Dense_1"]
    terms = np.maximum(x[:5] @ first["kernel"] + first["bias"], 0) * last["kernel"].T
    samples = run.sample(x[:5], 4000)
    assert_allclose(samples.mean(axis=0), terms.sum(axis=1) + last["bias"], atol=0.02)
    assert_allclose(samples.var(axis=0), (terms**2).sum(axis=1) * 0.25, rtol=0.1)
    assert_allclose(run.predict(x[::-1])[::-1][:5], samples[:3].mean(axis=0), rtol=1e-4, atol=1e-6)
    assert run.evaluate(x, y) == pytest.approx(run.results["validation"], 1e-5)
    assert_array_equal(fj.load(tmp_path).predict(x), run.predict(x))
