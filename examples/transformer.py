"""An NNX transformer on token sequences, ablated. It must tell whether 2 comes before 3."""

import numpy as np
from flax import nnx

import fitjax as fj


class Transformer(nnx.Module):
    def __init__(self, rngs, words=12, length=10, width=16):
        self.word, self.place = (nnx.Embed(n, width, rngs=rngs) for n in (words, length))
        self.attention = nnx.MultiHeadAttention(2, width, decode=False, rngs=rngs)
        self.norm, self.drop = nnx.LayerNorm(width, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)
        self.mix, self.out = nnx.Linear(width, width, rngs=rngs), nnx.Linear(width, 1, rngs=rngs)

    def __call__(self, ids):
        x = self.word(ids) + self.place.embedding[None]
        x += self.drop(self.attention(self.norm(x)))
        return self.out(nnx.gelu(self.mix(x)).mean(axis=1))


rng = np.random.default_rng(0)
sequences = [rng.permutation(np.arange(2, 12)).tolist() for _ in range(400)]
labels = [ids.index(2) < ids.index(3) for ids in sequences]

recipe = fj.Recipe(learning_rate=0.01, epochs=20, weight_decay=0.1, label_smoothing=0.1, ema=0.9)
study = fj.ablate(
    Transformer, sequences, labels, encoding="sequence", recipe=recipe, cv=3, repeats=1
)
print(study.table())
