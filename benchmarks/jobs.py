"""What is timed. Every tool is given the same `Job`, and the same rows in a plain file."""

from typing import NamedTuple

STRENGTHS = (0, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)


class Job(NamedTuple):
    """Some networks, their rows and their recipe.

    Attributes:
        data: `pima`, `imdb`, `fashion` or `pets`; or the shape of random pixels.
        model: The hidden widths, `cnn` or `xception`.
        steady_epochs: How many are timed once compiled, at least.
        folds: With 1, the data's own held-out rows are used.
        strengths: Of L2. Each is trained on each fold.
        is_whole: Whether a whole process from cold is timed too.
    """

    data: str | tuple[int, ...]
    model: str | tuple[int, ...]
    batch_size: int
    epochs: int
    steady_epochs: int
    peers: tuple[str, ...]
    folds: int = 1
    strengths: tuple[float, ...] = (0,)
    dropout: float = 0.0
    optimizer: str = "adam"
    precision: str = "float32"
    augments: bool = False
    is_whole: bool = True


PIMA = Job("pima", (12, 8), 10, 150, 40, ("sklearn", "keras", "torch", "pytabkit", "jax"), folds=10)
IMDB = Job("imdb", (16, 16), 512, 20, 4, ("keras",), optimizer="rmsprop")
MLP = Job("fashion", (1024, 1024), 100, 3, 1, ("keras", "torch", "jax"), dropout=0.5)
CONVOLVING = {"peers": ("torch", "torch-eager"), "dropout": 0.5, "is_whole": False}
ON_GPU = {"precision": "bfloat16", "is_whole": False}

JOBS = {
    "cpu": {
        "pima": PIMA,
        "pima-120": PIMA._replace(strengths=STRENGTHS, peers=("sklearn", "jax")),
        "imdb": IMDB,
        "mlp": MLP,
        "cnn": Job((12_288, 28, 28, 1), "cnn", 128, 1, 1, **CONVOLVING),
        "xception": Job((32, 180, 180, 3), "xception", 2, 1, 1, **CONVOLVING),
    },
    "gpu": {
        "pima": PIMA._replace(steady_epochs=150, peers=("keras", "jax"), is_whole=False),
        "pima-4100": PIMA._replace(
            steady_epochs=150, strengths=(1e-4,) * 410, peers=(), is_whole=False
        ),
        "imdb": IMDB._replace(steady_epochs=8, is_whole=False),
        "mlp": MLP._replace(data=(20_000, 28, 28, 1), steady_epochs=20, **ON_GPU),
        "mlp-16": MLP._replace(
            data=(20_000, 28, 28, 1), steady_epochs=10, strengths=(0,) * 16, peers=(), **ON_GPU
        ),
        "xception": Job((4_096, 180, 180, 3), "xception", 128, 1, 2, **CONVOLVING | ON_GPU),
        "pets": Job(
            "pets",
            "xception",
            128,
            10,
            0,
            ("keras",),
            dropout=0.5,
            precision="bfloat16",
            augments=True,
        ),
    },
}
