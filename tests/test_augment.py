import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import fitjax as fj
from fitjax.augmentations import AUGMENTATIONS
from fitjax.regularize import augment

KEYS = jax.random.split(jax.random.key(0), 400)
IMAGE = np.random.default_rng(0).random((21, 31, 2), np.float32)
# Each pixel holds its own offset from the centre, so a warped one says where it came from.
GRID = np.stack(np.mgrid[-10:11, -15:16], axis=-1).astype(np.float32)


def many(strengths, image=IMAGE):
    return np.asarray(
        jax.jit(jax.vmap(augment.augment_image, (0, None, None)))(KEYS, image, strengths)
    )


def is_uniform(values, low, high):
    return stats.kstest(values, "uniform", (low, high - low)).pvalue > 1e-3


@pytest.fixture(scope="module")
def pictures():
    rng = np.random.default_rng(0)
    return rng.integers(256, size=(48, 6, 6, 3), dtype=np.uint8), np.arange(48) % 3


def test_a_strength_of_zero_changes_nothing():
    assert_array_equal(many(dict.fromkeys(AUGMENTATIONS, 0.0))[7], IMAGE)
    for mix in (augment.mixup, augment.cutmix):
        mixed, share = jax.vmap(mix, (0, None, None, None))(KEYS, IMAGE, 1 - IMAGE, 0.0)
        assert (mixed == IMAGE[None]).all() and not share.any()


def test_a_rotation_of_a_tenth_is_36_degrees_each_way_and_matches_scipy():
    y, x = many({"rotation": 0.1}, GRID)[:, 10, 20].T
    degrees = np.degrees(np.arctan2(-y, x))
    assert is_uniform(degrees, -36, 36)
    expected = ndimage.rotate(IMAGE, -degrees[0], reshape=False, order=1, mode="reflect")
    assert_allclose(many({"rotation": 0.1})[0], expected, atol=1e-4)


def test_zooms_shifts_and_crops_span_their_ranges():
    assert is_uniform(many({"zoom": 0.2}, GRID)[:, 10, 20, 1] / 5, 0.8, 1.2)
    shifts = many({"shift": 0.2}, GRID)[:, 10, 15]
    assert [set(each) for each in shifts.T] == [set(range(-4, 5)), set(range(-6, 7))]
    columns = many({"crop": 0.4}, GRID)[:, 10, :, 1]
    assert is_uniform((columns[:, 20] - columns[:, 10]) / 10, 0.6, 1)
    assert (np.diff(columns) > 0).all()  # the view stays inside, so nothing is reflected


def test_flips_colours_and_cutout_follow_their_formulas():
    for name, axis in (("flip", 1), ("vertical_flip", 0)):
        flipped = (many({name: 0.25}) == np.flip(IMAGE, axis)).all(axis=(1, 2, 3))
        assert stats.binomtest(flipped.sum(), len(KEYS), 0.25).pvalue > 1e-3
    assert is_uniform((many({"brightness": 0.2}) - IMAGE).mean(axis=(1, 2, 3)), -0.2, 0.2)
    contrasted = many({"contrast": 0.3})
    assert is_uniform(contrasted[..., 0].std(axis=(1, 2)) / IMAGE[..., 0].std(), 0.7, 1.3)
    assert_allclose(contrasted[0].mean(axis=(0, 1)), IMAGE.mean(axis=(0, 1)), rtol=1e-5)
    assert (many({"noise": 0.1}) - IMAGE).std() == pytest.approx(0.1, 0.01)
    # Along each side the edges cut off a quarter of the box's share, on average.
    assert (many({"cutout": 0.5}) != IMAGE).mean() == pytest.approx(
        (0.5 * (1 - 0.5 / 4)) ** 2, 0.05
    )


@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
def test_mixing_draws_from_beta_and_reports_the_share_that_it_used(alpha):
    pair, found = (np.zeros_like(IMAGE), np.ones_like(IMAGE)), {}
    for mix in (augment.mixup, augment.cutmix):
        mixed, found[mix] = jax.vmap(mix, (0, None, None, None))(KEYS, *pair, alpha)
        assert_allclose(mixed.mean(axis=(1, 2, 3)), found[mix], atol=1e-4)
    shares = np.float64(found[augment.mixup])
    assert stats.kstest(shares, lambda x: 2 * stats.beta.cdf(x, alpha, alpha)).statistic < 0.09


def test_mixup_mixes_the_labels_with_the_rows():
    """A line that fits the rows fits any blend of them, but only with blended targets."""
    x = np.random.default_rng(0).normal(size=(64, 2))
    options = {"learning_rate": 0.05, "epochs": 100, "validation": None, "schedule": "cosine"}
    run = fj.fit(fj.Linear(), x, x @ [2, -1], augment={"mixup": 4}, **options)
    assert_allclose(run.predict(x), x @ [2, -1], atol=0.1)
    assert run.history.objective.iloc[-1] > 0.3  # the loss of each of the two labels


def test_only_training_rows_are_augmented(pictures):
    x, y = pictures
    options = {"validation": (x[36:], y[36:]), "epochs": 3, "patience": None}
    always = fj.fit(fj.Linear(), x[:36], y[:36], augment={"flip": 1}, **options)
    own = fj.fit(fj.Linear(), x[:36], y[:36], augment=lambda key, image: image[:, ::-1], **options)
    beforehand = fj.fit(fj.Linear(), x[:36, :, ::-1], y[:36], **options)
    for run in (always, own):
        assert_allclose(run.history.val_loss, beforehand.history.val_loss, rtol=1e-5)
        assert run.history.train_loss.iloc[-1] == pytest.approx(
            run.evaluate(x[:36], y[:36])["loss"], 1e-5
        )


def test_strengths_are_traced_and_a_member_ignores_the_others(pictures, compilations):
    options, mine = {"cv": 2, "epochs": 3, "patience": None}, {"rotation": 0.1, "mixup": 0.4}
    grid = {"augment": [None, list(AUGMENTATIONS), mine]}
    together = fj.sweep(fj.Linear(), *pictures, grid=grid, **options).scores.loss.to_numpy()
    assert sum("advance" in name for name in compilations) == 1
    for place, alone in ((0, None), (4, mine)):
        scores = fj.cross_validate(fj.Linear(), *pictures, augment=alone, **options).scores
        assert_allclose(together[place : place + 2], scores.loss, rtol=1e-5)
    assert len(set(together)) == 6


def test_a_users_function_is_saved_by_name_and_known_by_what_it_computes(pictures, tmp_path):
    def train(amount):
        def noisy(key, image):
            return image + amount * jax.random.normal(key, image.shape)

        return fj.fit(fj.Linear(), *pictures, augment=["flip", noisy], epochs=1, out=tmp_path)

    assert_array_equal(train(0.1).outputs(pictures[0]), fj.load(tmp_path).outputs(pictures[0]))
    with pytest.raises(fj.InputError, match="differs in its recipe"):
        train(0.2)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("rotate", "Did you mean 'rotation'"),
        ({"rotation": 36}, "share of a turn"),
        ({"zoom": float("nan")}, "from 0 to"),
        (3, "must map names"),
        (lambda image: image, "key, example"),
        (lambda key, image: jnp.zeros(3), "same shape"),
    ],
)
def test_a_bad_augmentation_is_refused(pictures, asked, message):
    with pytest.raises(fj.InputError, match=message):
        fj.fit(fj.Linear(), *pictures, augment=asked)
