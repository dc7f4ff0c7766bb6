# Every method, cut down until two CPU cores can train them all.
#
#   hctnet cv DATA --config benchmarks/comparison.yaml --out runs/comparison
#
# docs/results.md has the outcome.
preset: small
split: {folds: 3}
input: {height: 48, width: 96}
train: {epochs: 6, batch_size: 32}
report: {reference: hctnet}
methods:
  - vgg16
  - resnet50
  - {method: inception-transfer, input: {height: 96, width: 192}, train: {epochs: 30}}  # needs 75 pixels a side
  - timm:resnet18.a1_in1k
  - ifcnn
  - vit
  - vit-llfe
  - vit-llfe-conv
  - hctnet
  - glaucoma-cnn
  - hybrid
  - handcrafted-mlp
  - handcrafted-svm
