# Which measurements does a network need? Group L1 removes the others, and names them.
#   fitjax fit --config configs/fit_diabetes_features.yaml
data: sklearn:diabetes
model:
  hidden: [16]
group_l1: 0.2
# Without a penalty on the next layer, it would grow to undo the one on the first.
l2:
  Dense_1/kernel: 0.05
learning_rate: 0.01
batch_size: 128
schedule: cosine
patience: null
