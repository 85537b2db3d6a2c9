# Which remedy helps a wide network on a small table?
#   fitjax compare --config configs/compare_breast_cancer.yaml
data: sklearn:breast_cancer
model:
  hidden: [128, 128]
