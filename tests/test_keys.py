"""The hash behind fitjax's keys must pass for random."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fitjax import keys
from fitjax.keys import Purpose


def many_keys(count):
    return jax.vmap(lambda step: keys.derive(0, 0, Purpose.STEP, step))(jnp.arange(count))


def test_every_part_of_the_derivation_changes_the_key():
    parts = np.array(list(itertools.product(range(20), repeat=3)), np.uint32)
    derived = [
        jax.random.key_data(jax.vmap(lambda p, why=why: keys.derive(p[0], p[1], why, p[2]))(parts))
        for why in Purpose
    ]
    assert len(np.unique(np.concatenate(derived), axis=0)) == len(Purpose) * len(parts)


def test_draws_are_uniform_and_uncorrelated_along_and_across_keys():
    draws = np.asarray(jax.vmap(lambda key: jax.random.uniform(key, (1000,)))(many_keys(1000)))
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-3
    for matrix in (draws, draws.T):
        correlations = np.corrcoef(matrix)[np.triu_indices(1000, 1)] * np.sqrt(1000)
        assert abs(correlations.std() - 1) < 0.01
        assert np.abs(correlations).max() < 6


@pytest.mark.parametrize("count", [1, 2, 7, 1000])
def test_a_shuffle_visits_every_row_once(count):
    order = keys.permute(many_keys(1)[0], jnp.arange(count), count)
    np.testing.assert_array_equal(np.sort(order), np.arange(count))


def test_all_orders_are_equally_likely():
    orders = jax.vmap(lambda key: keys.permute(key, jnp.arange(4), 4))(many_keys(12_000))
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 1e-3


def test_batches_of_sorted_rows_are_as_mixed_as_chance_makes_them():
    rows, batch = 100_000, 50
    order = np.asarray(keys.permute(many_keys(1)[0], jnp.arange(rows), rows))
    shares = (order < rows // 2).reshape(-1, batch).mean(axis=1)
    assert shares.var() == pytest.approx(0.25 / batch, rel=0.1)
