"""One contract over the built-in, Linen and NNX models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        x = nn.BatchNorm(use_running_average=not training)(nn.Dense(9)(x))
        return nn.Dropout(0.25)(nn.relu(x), deterministic=not training)


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, *, training):
        return nn.Dense(2)(nn.jit(Block, static_argnums=2)()(x, training))


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.List([nnx.Linear(5, 9, rngs=rngs), nnx.Linear(9, 1, rngs=rngs)])
        self.norm = nnx.BatchNorm(9, rngs=rngs)
        self.drop = nnx.Dropout(0.25, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return self.layers[1](self.drop(nnx.relu(self.norm(self.layers[0](x)))))


class NnxWithKeysAtCall(Nnx):
    def __init__(self, rngs):
        super().__init__(rngs)
        self.drop = nnx.Dropout(0.25)

    def __call__(self, x, rngs=None):
        return self.layers[1](self.drop(nnx.relu(self.norm(self.layers[0](x))), rngs=rngs))


@pytest.mark.parametrize("model", [Linen(), Nnx, NnxWithKeysAtCall], ids=["linen", "nnx", "call"])
def test_stock_dropout_gets_a_rate_per_member(model, binary):
    grid = {"dropout": [None, 0.25, 0, 0.6]}
    losses = fj.sweep(model, *binary, grid=grid, cv=2, epochs=3, patience=None).summary().loss
    assert losses[0] == losses[1]  # None keeps the module's own rate
    assert losses.nunique() == 3


@pytest.mark.parametrize("model", [Linen(), Nnx], ids=["linen", "nnx"])
def test_own_models_learn_save_load_and_hand_their_weights_back(model, binary, tmp_path):
    x, y = binary
    run = fj.fit(model, x, y, learning_rate=0.03, out=tmp_path)
    assert run.evaluate(x, y)["accuracy"] > 0.75
    assert all(np.ptp(statistic) > 0 for statistic in jax.tree.leaves(run.state))
    assert_array_equal(fj.load(tmp_path, model=model).predict_proba(x), run.predict_proba(x))
    with pytest.raises(fj.InputError, match="your own model"):
        fj.load(tmp_path)
    with pytest.raises(fj.InputError, match="do not fit"):
        fj.load(tmp_path, model=nn.Dense(1))

    with jax.default_matmul_precision("highest"):
        if model is Nnx:
            module = Nnx(nnx.Rngs(1))
            nnx.update(module, run.params, run.state)
            module.eval()
            logits = module(run.transform(x))[:, 0]
        else:
            both = model.apply(
                {"params": run.params, **run.state}, run.transform(x), training=False
            )
            logits = both[:, 1] - both[:, 0]
    assert_allclose(jax.nn.sigmoid(logits), run.predict_proba(x)[:, 1], atol=1e-5)


def test_an_nnx_module_or_its_state_gives_the_starting_weights(binary):
    module = Nnx(nnx.Rngs(5))
    before = np.array(module.layers[0].kernel[...])
    settings = {"epochs": 1, "learning_rate": 1e-12}
    for run in (
        fj.fit(module, *binary, **settings),
        fj.fit(Nnx, *binary, params=nnx.state(module), **settings),
    ):
        assert_allclose(run.params["layers"][0]["kernel"], before, atol=1e-8)
    assert_array_equal(module.norm.mean[...], 0)  # the user's own object is left alone


class MaskRecorder(nn.Module):
    """Keeps the masks of its last two steps, for two layers."""

    @nn.compact
    def __call__(self, x, train):
        masks = [nn.Dropout(0.5, deterministic=not train)(jnp.ones((len(x), 64))) for _ in range(2)]
        seen = self.variable("masks", "seen", jnp.zeros, (2, 2, 2, 64))
        if train:
            seen.value = jnp.stack([seen.value[1], jnp.stack(masks)[:, :2]])
        return nn.Dense(1)(x)


def test_masks_differ_by_step_row_layer_and_seed(binary):
    runs = [fj.fit(MaskRecorder(), *binary, epochs=1, seed=seed) for seed in (0, 1)]
    masks = np.reshape([run.state["masks"]["seen"] for run in runs], (16, 64))
    assert len(np.unique(masks, axis=0)) == 16
    assert masks.mean() == pytest.approx(1, abs=0.1)

    run = fj.fit(MaskRecorder(), *binary, epochs=1, dropout={"Dropout_1": 0})
    first, second = np.moveaxis(run.state["masks"]["seen"], 1, 0)
    assert (first == 0).any()
    assert_array_equal(second, 1)


def test_the_built_in_models_have_the_layers_of_their_keras_twins():
    x, y = np.random.default_rng(0).normal(size=(40, 8)), np.arange(40) % 2
    run = fj.fit(fj.MLP([12, 8], initializer="uniform"), x, y, epochs=1, learning_rate=1e-12)
    assert run.results["model"]["weights"] == 221
    kernel = run.params["Dense_0"]["kernel"]
    assert -0.05 <= kernel.min() < -0.04 < 0.04 < kernel.max() <= 0.05


class TwoDropouts(nnx.Module):
    def __init__(self, *, rngs):
        self.a, self.b = nnx.Linear(5, 9, rngs=rngs), nnx.Linear(9, 1, rngs=rngs)
        self.first, self.second, self.keyless = (nnx.Dropout(0.0) for _ in range(3))

    def __call__(self, x, rngs):
        return self.b(self.keyless(self.second(self.a(self.first(x, rngs=rngs)), rngs=rngs)))


def test_a_layers_masks_do_not_depend_on_whether_others_are_on(binary):
    def losses(*rates):
        grid = {"dropout": [{"second": 0.5}, *rates]}
        return fj.sweep(TwoDropouts, *binary, grid=grid, cv=2, epochs=2).summary().loss

    beside = losses(0.3, {"keyless": 0.5}, 0)
    assert losses()[0] == pytest.approx(beside[0], rel=1e-6)
    assert beside.nunique() == 4
