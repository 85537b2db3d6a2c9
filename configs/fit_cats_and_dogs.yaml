# Keras' "Image classification from scratch", with a checkpoint after every epoch. It needs a GPU.
#   fitjax fit --config configs/fit_cats_and_dogs.yaml
data: tfds:cats_vs_dogs
model: mini_xception
image_size: 180
batch_size: 128
epochs: 25
precision: bfloat16
augment: [flip, rotation=0.1]
dropout: 0.5
checkpoint_every: 1
