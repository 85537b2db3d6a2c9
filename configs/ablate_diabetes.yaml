# What does each regulariser add? Writes table.tex and table.md for a paper.
data: sklearn:diabetes
l2: 1e-2
dropout: 0.2
input_noise: 0.1
seeds: 3
