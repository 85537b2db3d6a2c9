"""The transforms in a loop of one's own, against values worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj
from fitjax import regularize


def after_one_step(transform, params, grads=None):
    grads = optax.tree.zeros_like(params) if grads is None else grads
    updates, _ = transform.update(grads, transform.init(params), params)
    return optax.apply_updates(params, updates)


def ones():
    layer = {"kernel": jnp.ones((2, 2)), "bias": jnp.ones(2)}
    return {"a": layer, "b": layer, "norm": {"scale": jnp.ones(2)}, "e": {"embedding": jnp.ones(2)}}


def test_l2_is_not_weight_decay():
    params = {"kernel": jnp.ones(1)}
    decay = optax.chain(optax.adam(0.1), regularize.weight_decay(0.01, 0.1))
    l2 = optax.chain(regularize.l2(0.01), optax.adam(0.1))
    assert_allclose(after_one_step(decay, params)["kernel"], 0.999, rtol=1e-6)
    assert_allclose(after_one_step(l2, params)["kernel"], 0.9, rtol=1e-5)


def test_decay_spares_biases_and_scales_alone_and_as_members():
    def decayed(strength):
        return after_one_step(regularize.weight_decay(strength, 0.1), ones())

    for params in (decayed(0.1), jax.vmap(decayed)(jnp.full(4, 0.1))):
        assert_allclose(params["a"]["kernel"], 0.99, rtol=1e-6)
        assert_allclose(params["e"]["embedding"], 0.99, rtol=1e-6)
        assert_array_equal(params["a"]["bias"], 1)
        assert_array_equal(params["norm"]["scale"], 1)


def test_the_last_matching_pattern_wins_and_an_idle_one_raises():
    params = after_one_step(regularize.weight_decay({"*/kernel": 0.1, "b/*": 0.5}, 1.0), ones())
    assert_allclose([params[layer]["kernel"][0, 0] for layer in "ab"], [0.9, 0.5])
    assert_allclose([params[layer]["bias"][0] for layer in "ab"], [1, 0.5])
    with pytest.raises(fj.InputError, match=r"'c/\*' matches nothing.*a/kernel"):
        after_one_step(regularize.l2({"c/*": 0.1}), ones())


def test_penalty_gradients_follow_the_formula_and_leave_zero_alone():
    params = {"kernel": jnp.array([3.0, 0.0, -4.0])}
    sgd = optax.chain(regularize.l1_l2(0.5, 0.1), optax.sgd(1.0))
    assert_allclose(after_one_step(sgd, params)["kernel"], [1.9, 0, -2.7], rtol=1e-6)
    assert_allclose(regularize.penalty(params, l1=0.5, l2=0.1), 3.5 + 2.5)


def test_max_norm_limits_each_units_incoming_weights():
    params = {
        "conv": {"kernel": jnp.ones((3, 3, 1, 2))},
        "dense": {"kernel": jnp.array([[3.0, 0.0, 0.6], [4.0, 0.0, 0.8]])},
    }
    both = jax.vmap(lambda radius: after_one_step(regularize.max_norm(radius), params))
    limited = both(jnp.array([2.0, jnp.inf]))
    assert_allclose(limited["conv"]["kernel"][0], 2 / 3, rtol=1e-6)
    assert_allclose(limited["dense"]["kernel"][0], [[1.2, 0, 0.6], [1.6, 0, 0.8]], rtol=1e-6)
    assert_array_equal(limited["dense"]["kernel"][1], params["dense"]["kernel"])


def test_proximal_l1_is_the_soft_threshold():
    transform = regularize.proximal_l1(optax.sgd(0.1), 2.0, step_size=0.1)
    params = after_one_step(
        transform, {"kernel": jnp.array([1.0, 0.27, -1.0])}, {"kernel": jnp.ones(3)}
    )
    assert_allclose(params["kernel"], [0.7, 0, -0.9], rtol=1e-6)


def test_group_l1_shrinks_and_removes_whole_groups():
    params = {"kernel": jnp.array([[3.0, 0], [0, 4], [0.3, 0.4], [0, 0]])}
    groups = np.array([0, 0, 1, 2])

    def shrunk(strength):
        sgd = regularize.group_l1(
            optax.sgd(1.0), {"kernel": strength}, step_size=1.0, groups=groups
        )
        return after_one_step(sgd, params)["kernel"]

    on, off = jax.vmap(shrunk)(jnp.array([1.0, 0.0]))
    assert_allclose(on, [[2.4, 0], [0, 3.2], [0, 0], [0, 0]], rtol=1e-5)
    assert_array_equal(off, params["kernel"])
    assert_allclose(regularize.group_penalty(params, {"kernel": 2.0}, groups), 11, rtol=1e-6)


def test_group_l1_with_a_step_size_per_weight_meets_the_optimality_condition():
    before, sizes = jnp.array([[3.0, -4.0, 1.0]]), jnp.array([[0.1, 2.0, 30.0]])
    transform = regularize.group_l1(
        optax.sgd(1.0), {"kernel": 1.5}, step_size=lambda _: {"kernel": sizes}
    )
    after = after_one_step(transform, {"kernel": before})["kernel"]
    assert_allclose((before - after) / sizes, 1.5 * after / jnp.linalg.norm(after), rtol=1e-4)


def test_dropout_keeps_the_mean_and_rate_zero_is_the_identity():
    x = jnp.ones((200, 100))
    off, some = jax.vmap(lambda p: regularize.dropout(jax.random.key(0), x, p))(jnp.array([0, 0.2]))
    assert_array_equal(off, x)
    assert_allclose(np.unique(some), [0, 1.25])
    assert_allclose(some.mean(), 1, atol=0.01)


@pytest.mark.parametrize(
    ("values", "settings", "epochs", "best"),
    [
        ([0.5, 0.3, 0.4], {"patience": 5}, 3, 2),
        ([0.9, 0.8, 0.85, 0.9], {"patience": 3, "baseline": 0.1}, 3, 2),
        ([1.0, 0.99, 0.98, 0.97], {"patience": 2, "min_delta": 0.05}, 3, 3),
        ([0.6, 0.8, 0.7], {"patience": 5, "mode": "max"}, 3, 2),
        ([np.nan, 0.5, 0.4, np.nan], {"patience": 5}, 4, 3),
    ],
)
def test_the_stopper_runs_under_scan(values, settings, epochs, best):
    stopper = regularize.EarlyStopping(**settings)
    state, is_best = jax.lax.scan(stopper.update, stopper.init(), jnp.array(values))
    assert (state.epoch, state.best_epoch) == (epochs, best)
    assert np.flatnonzero(is_best)[-1] + 1 == best


def test_patience_can_differ_by_member():
    def epochs_run(patience):
        stopper = regularize.EarlyStopping(patience)
        return jax.lax.scan(stopper.update, stopper.init(), jnp.arange(6.0))[0].epoch

    assert_array_equal(jax.vmap(epochs_run)(jnp.array([1, 3, jnp.inf])), [2, 4, 6])
