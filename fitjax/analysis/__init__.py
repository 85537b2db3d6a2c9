"""Statistics over scores: NumPy in, NumPy out."""
