# A search over the rate, two regularisers and the size of the network.
data: sklearn:digits
trials: 48
epochs: 60
space:
  learning_rate: 3e-4..3e-2
  l2: 1e-6..1e-2
  dropout: 0..0.5
  model.hidden: [[64], [128, 128]]
