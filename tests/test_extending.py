"""A user's functions at each point, against a built-in twin or a step worked out by hand."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose, assert_array_equal

import fitjax as fj
from fitjax import cli

MODEL = fj.MLP((6,))
QUICK = {"epochs": 3, "patience": None, "learning_rate": 0.02}


def squares(params, strength):
    return strength * sum(jnp.sum(layer["kernel"] ** 2) for layer in params.values())


def smoothed(outputs, targets, share):
    return optax.sigmoid_binary_cross_entropy(outputs, targets * (1 - share) + share / 2)


def shrink(decay, learning_rate):
    return fj.regularize.weight_decay(decay, learning_rate)


def quiet(activations, hush):
    return hush * (activations["Dropout_0"] ** 2).sum(axis=1)


def doubled(gradients, params, gradient_at, more):
    return optax.tree.add_scale(gradients, more, gradient_at(params))


def test_each_point_matches_its_built_in_twin_and_all_compile_once(binary, programs):
    own = {
        "penalty": squares,
        "loss": smoothed,
        "update_transform": shrink,
        "activity_penalty": quiet,
    }
    own |= {
        "gradient": doubled,
        "average": lambda slow: optax.ema(slow),
        "gradient_transform": lambda gain: optax.scale(1 + gain),
    }
    twins = {
        "strength": (0.05, {"l2": [0.05]}),
        "share": (0.3, {"label_smoothing": [0.3]}),
        "decay": (2.0, {"weight_decay": [2.0]}),
        "hush": (0.1, {"activity_l2": [0.1]}),
        "slow": (0.8, {"ema": [0.8]}),
        "more": (1.0, {"learning_rate": [0.2]}),
        "gain": (2.0, {"learning_rate": [0.3]}),
    }
    options = {
        "recipe": fj.Recipe(optimizer="sgd", learning_rate=0.1, epochs=3, patience=None),
        "cv": 2,
    }
    grid = [{name: [value]} for name, (value, _) in twins.items()]
    ours = fj.sweep(MODEL, *binary, grid=grid, extra=dict.fromkeys(twins, 0), **own, **options)
    assert len(programs) == 1
    theirs = fj.sweep(MODEL, *binary, grid=[twin for _, twin in twins.values()], **options)
    assert_allclose(ours.scores.loss, theirs.scores.loss, rtol=1e-5)
    assert_allclose(ours.history.penalty, theirs.history.penalty, rtol=1e-4)
    assert ours.summary().loss.nunique() == len(twins)
    assert ours.summary().strength[0] == 0.05


@pytest.mark.slow
def test_own_strengths_are_ablated_and_tuned(binary, programs):
    options = {"penalty": squares, "extra": {"strength": 0.5}, "cv": 2, **QUICK}
    table = fj.ablate(MODEL, *binary, l1=0.01, repeats=1, **options).summary()
    assert table.variant.tolist() == ["all on", "without l1", "without strength", "all off"]
    assert (table.loss.nunique(), len(programs)) == (4, 1)
    study = fj.tune(MODEL, *binary, space={"strength": (1e-4, 1.0)}, trials=4, **options)
    assert study.summary().strength[0] == 0.5 > study.best_recipe.extra["strength"]


@dataclasses.dataclass
class Tired:
    after: float

    def init(self):
        return 0.0

    def update(self, seen, record):
        return seen + 1, seen + 1 >= self.after


@pytest.mark.parametrize("rule", [Tired, lambda record, after: record["epoch"] >= after])
def test_a_stopping_rule_takes_the_place_of_patience(rule, binary):
    grid = {"extra.after": [2, 14]}
    study = fj.sweep(
        fj.Linear(), *binary, stop_rule=rule, grid=grid, cv=2, learning_rate=1.0, epochs=20
    )
    assert study.scores.epochs_run.tolist() == [2, 2, 14, 14]
    assert (
        study.scores.best_epoch.tolist()
        == (study.history.groupby("member").val_loss.agg(np.argmin) + 1).tolist()
    )


@pytest.mark.slow
def test_noise_and_augmentation_take_strengths_and_a_transform_with_a_key_resumes(binary, tmp_path):
    def jitter(key, x, size):
        return x + size * jax.random.normal(key, x.shape)

    def fit(epochs, size=0.3, **more):
        own = {"augment": jitter, "layer_noise": jitter, "extra": {"size": size}}
        own["gradient_transform"] = lambda key, size: optax.add_noise(size**2, 0.5, key)
        return fj.fit(MODEL, *binary, epochs=epochs, **own, **more)

    fit(2, out=tmp_path)
    assert_array_equal(fit(4, out=tmp_path).history, (noisy := fit(4)).history)
    assert_allclose(fit(4, size=0).history, plain := fj.fit(MODEL, *binary, epochs=4).history, 1e-5)
    assert not np.allclose(noisy.history.val_loss, plain.val_loss)
    assert_array_equal(fj.load(tmp_path).outputs(binary[0]), noisy.outputs(binary[0]))
    with pytest.raises(fj.InputError, match="another run"):
        fit(4, size=0.2, out=tmp_path)


def test_frozen_weights_and_their_statistics_stay(binary):
    model = fj.MLP((6,), batch_norm=True)
    first = fj.fit(model, *binary, **QUICK)
    options = {"weight_decay": 1.0, "max_norm": 0.1, "ema": 0.9, **QUICK}
    start = {"params": first.params, **first.state}
    run = fj.fit(model, *binary, params=start, freeze=["Dense_0/*", "BatchNorm_0/*"], **options)
    for name in ("Dense_0", "BatchNorm_0"):
        jax.tree.map(assert_array_equal, run.params[name], first.params[name])
    jax.tree.map(assert_array_equal, run.state, first.state)
    assert np.linalg.norm(run.params["Dense_1"]["kernel"]) < 0.11


def test_a_callback_reads_each_epoch_and_stops_whom_it_names(binary):
    seen = []

    def note(epoch):
        seen.append((epoch.metrics["val_loss"], epoch.params()))
        return epoch.epoch == 4

    run = fj.fit(MODEL, *binary, patience=None, callbacks=[note, lambda epoch: "logged"])
    assert (run.status, [loss for loss, _ in seen]) == ("stopped", run.history.val_loss.tolist())
    jax.tree.map(assert_array_equal, seen[-1][1], run.params)

    def strong(epoch):
        return epoch.members.setting == "l2=1"

    with pytest.warns(fj.DataWarning, match="saw their scored folds"):
        study = fj.sweep(MODEL, *binary, grid={"l2": [0, 1]}, cv=2, callbacks=strong, **QUICK)
    assert study.scores.epochs_run.tolist() == [3, 3, 1, 1]


def branches(params, strength):
    return 0.0 if strength == 0 else 1.0


def broken(*arguments):
    return jnp.ones(2) + jnp.ones(3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            {"penalty": branches, "extra": {"strength": 1}},
            r"test_extending.py, line \d+, `return 0.0 if",
        ),
        *[
            ({point: broken}, r"line \d+, `return jnp.ones")
            for point in (
                "loss",
                "layer_noise",
                "gradient",
                "augment",
                "stop_rule",
                "average",
                "optimizer",
            )
        ],
        ({"metrics": [fj.Metric("m", broken, "min")]}, "`return jnp.ones"),
        ({"task": fj.Task(loss=broken)}, "`return jnp.ones"),
        ({"penalty": squares}, "missing 1 required .* 'strength'"),
        ({"penalty": squares, "extra": {"strength": 1, "strenght": 1}}, "'strenght', which none"),
        ({"loss": lambda outputs, targets: outputs.mean()}, "a number for each row"),
        ({"extra": {"l2": 1}}, "has a meaning already"),
        ({"layer_noise": lambda key, x: x, "model.hidden": ()}, "runs none"),
        ({"activity_penalty": lambda a: 0.0, "model.hidden": ()}, "has neither"),
        ({"stop_rule": Tired, "extra": {"after": 1}, "patience": None}, "no effect"),
        ({"freeze": "*"}, "nothing to train"),
        ({"freeze": "Dense_9/*"}, "matches nothing"),
        ({"mc_dropout": 5}, "needs a rate"),
        ({"spatial_dropout": 0.1}, "over images"),
        ({"swa_from": 9, "epochs": 8}, "ends after"),
    ],
)
def test_a_mistake_is_explained_before_anything_compiles(mistake, message, binary, compilations):
    with pytest.raises(fj.InputError, match=message):
        fj.fit(MODEL, *binary, **mistake)
    assert not compilations


def test_a_config_names_functions_by_import_path(tmp_path, capsys):
    (tmp_path / "c.yaml").write_text(
        "data: sklearn:iris\npenalty: test_extending:squares\nextra: {strength: 0}\n"
        "gradient_transform: optax:centralize\nepochs: 2\ncv: 2\nmodel: linear\n"
    )
    flags = f"--config {tmp_path}/c.yaml --grid strength=0,1 --out {tmp_path}/run --json"
    assert cli.main(["sweep", *flags.split()]) == 0
    weak, strong = json.loads(capsys.readouterr().out)["summary"]
    assert (weak["strength"], strong["strength"]) == (0, 1) and weak["loss"] < strong["loss"]
    assert fj.load(tmp_path / "run").predict("sklearn:iris").shape == (150,)


def test_a_derivative_that_changes_is_compiled_again(binary):
    def fit(factor, as_layer):
        @jax.custom_vjp
        def scaled(x):
            return x

        scaled.defvjp(lambda x: (x, None), lambda _, outer: (factor * outer,))
        FLIP[:] = [scaled]
        own = {} if as_layer else {"loss": flipped_loss}
        return fj.fit(
            Flipped() if as_layer else fj.Linear(), *binary, **own, **QUICK
        ).history.train_loss

    for as_layer in (True, False):
        assert (np.diff(fit(1.0, as_layer)) < 0).all() and (np.diff(fit(-1.0, as_layer)) > 0).all()


FLIP = []


def flipped_loss(outputs, targets):
    return smoothed(FLIP[0](outputs), targets, 0)


class Flipped(nn.Module):
    @nn.compact
    def __call__(self, x):
        return FLIP[0](nn.Dense(1)(x))


class Tripled(nn.Dropout):
    def __call__(self, x):
        return 3 * x


class Sowing(nn.Module):
    @nn.compact
    def __call__(self, x, gain=0.0):
        self.sow("losses", "size", gain * jnp.mean((x := nn.Dense(1)(x)) ** 2))
        return Tripled(0.5)(x)


def test_a_model_takes_extra_sows_a_loss_and_keeps_its_own_dropout(binary):
    plain, penalised = (
        fj.fit(
            Sowing(),
            *binary,
            activity_penalty=lambda a: a["losses/size"],
            extra={"gain": gain},
            **QUICK,
        )
        for gain in (0, 100)
    )
    assert penalised.outputs(binary[0]).std() < 0.8 * plain.outputs(binary[0]).std()
    by_hand = Sowing().apply({"params": plain.params}, plain.transform(binary[0]))
    assert_allclose(plain.outputs(binary[0]), by_hand[:, 0], atol=1e-2)


def test_functions_that_share_a_name_stay_apart(binary):
    options = {"cv": 2, "optimizer": "sgd", **QUICK}
    both = [optax.scale(2.0), optax.scale(3.0)]
    table = fj.ablate(fj.Linear(), *binary, gradient_transform=both, repeats=1, **options).summary()
    assert table.loss.nunique() == 4
    study = fj.sweep(fj.Linear(), *binary, grid={"gradient_transform": both}, **options)
    assert study.summary().gradient_transform.tolist() == ["scale", "scale 2"]


def test_more_epochs_go_on_from_where_a_callback_stopped(binary, tmp_path):
    fj.fit(MODEL, *binary, epochs=3, callbacks=lambda epoch: True, out=tmp_path)
    resumed = fj.fit(MODEL, *binary, epochs=4, out=tmp_path)
    assert_array_equal(resumed.history, fj.fit(MODEL, *binary, epochs=4).history)


def test_an_own_metric_sees_the_true_values_and_changes_no_weight(regression):
    x, y = regression[0], regression[1] + 1e8
    mean = fj.Metric(
        "mean", lambda outputs, targets, mask: (targets * mask).sum() / mask.sum(), "min"
    )
    run = fj.fit(fj.Linear(), x, y, metrics=[mean], **QUICK)
    assert_array_equal(run.predict(x), fj.fit(fj.Linear(), x, y, **QUICK).predict(x))
    assert run.evaluate(x, y)["mean"] == pytest.approx(y.mean(), abs=1e-3)
    assert run.history.val_mean[0] == pytest.approx(1e8)
