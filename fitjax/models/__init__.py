"""Built-in models, and the adapters that make any Flax module a pair of pure functions."""
