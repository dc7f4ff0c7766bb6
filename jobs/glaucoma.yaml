# The protocol and settings of García et al.: a fifth of the patients held out, five folds inside the rest,
# a refit on all of the rest, and one test.
#
#   hctnet cv /data/circles/scans.csv --config jobs/glaucoma.yaml --out /data/studies/glaucoma
#
# The paper reports AUC 0.85 for its hybrid, on private data. We have no real scans with glaucoma labels.
preset: paper  # glaucoma-cnn: half-size scans, Adadelta at 0.005, squared hinge, batch 32, augmentation
split:
  holdout: 0.2
  folds: 5
  refit: true
methods: [handcrafted-mlp, handcrafted-svm, glaucoma-cnn, hybrid]
mlp:
  hidden: 8
  optimizer: adagrad
  lr: 0.001
  weight_decay: 0
  epochs: 300
report:
  positive: glaucoma  # as your labels spell it
