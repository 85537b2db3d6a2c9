"""Do a flip, a rotation of 0.1 and dropout of 0.5 lower the held-out loss on cats and dogs?

Each seed trains a mini-Xception with all three and one with none. Both stop early on a fifth of
the training images, and are scored on images that had no say in that. `--full` is the whole model
at 180 x 180 in bfloat16, for a GPU.
"""

import argparse

import numpy as np
from scipy import stats

import fitjax as fj

SMALL = {"image_size": 48, "model.hidden": (16, 32, 64, 96), "batch_size": 32}
FULL = {"image_size": 180, "precision": "bfloat16", "batch_size": 128}
ARMS = {"neither": (None, 0.0), "both": ({"flip": True, "rotation": 0.1}, 0.5)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        default="tfds:cats_vs_dogs:train[:2000],validation=train[2000:3000]",
        help="or a folder with train and validation",
    )
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int)
    args = parser.parse_args()
    settings = dict(FULL if args.full else SMALL)
    data = fj.load_data(args.data, image_size=settings.pop("image_size"))
    fold = [np.flatnonzero(data.roles["split"] == part) for part in ("train", "validation")]
    grid = [{"augment": [augment], "dropout": [dropout]} for augment, dropout in ARMS.values()]
    study = fj.sweep(
        fj.MiniXception(),
        data,
        grid=grid,
        cv=[fold],
        seeds=args.seeds,
        epochs=args.epochs,
        **settings,
    )

    print(
        "| Arm | Loss: mean (range) | Accuracy | Best epoch | Epochs run |\n|---|--:|--:|--:|--:|"
    )
    arms = [arm for _, arm in study.scores.groupby("dropout")]
    for name, arm in zip(ARMS, arms, strict=True):
        loss = f"{arm.loss.mean():.3f} ({arm.loss.min():.3f} to {arm.loss.max():.3f})"
        epochs = " | ".join(
            f"{arm[c].min():.0f} to {arm[c].max():.0f}" for c in ("best_epoch", "epochs_run")
        )
        print(f"| {name} | {loss} | {arm.accuracy.mean():.3f} | {epochs} |")
    gains = arms[0].loss.to_numpy() - arms[1].loss.to_numpy()
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    print(
        f"\nLower for {(gains > 0).sum()} of {len(gains)} seeds, by {gains.mean():.3f} "
        f"(95% interval over seeds {low:.3f} to {high:.3f})."
    )


if __name__ == "__main__":
    main()
