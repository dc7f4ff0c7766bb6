# The HCTNet paper on Srinivasan2014: Table 3.
#
#   hctnet cv /data/Publication_Dataset --config jobs/srinivasan2014.yaml --out /data/studies/srinivasan2014
#
# 25 runs, for GPUs. The paper reports OA 86.18, OS 85.40 and OP 88.53 for HCTNet. We have not run this study.
preset: paper
split:
  folds: 5
  ratio: "3:1:1"
methods: [inception-transfer, vgg16, resnet50, ifcnn, hctnet]
report:
  reference: hctnet
