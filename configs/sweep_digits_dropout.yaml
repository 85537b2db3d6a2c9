# Dropout against L2 on handwritten digits: 9 settings x 5 folds, compiled once.
#   fitjax sweep --config configs/sweep_digits_dropout.yaml
data: sklearn:digits
test: 0.2
epochs: 60
patience: null
grid:
  dropout: [0, 0.2, 0.5]
  l2: [0, 1e-4, 1e-3]
