# The HCTNet paper on OCT2017: Tables 1, 2 and 4, and Figures 6 to 8.
#
#   hctnet cv /data/OCT2017 --config jobs/oct2017.yaml --out /data/studies/oct2017
#
# 80 runs, for GPUs. The paper reports OA 91.56, OS 88.57 and OP 88.11 for HCTNet. We have not run this study.
preset: paper
split:
  folds: 10
  ratio: "1:1:8"
methods: [inception-transfer, vgg16, resnet50, ifcnn, vit, vit-llfe, vit-llfe-conv, hctnet]
noise:
  psnr: [26.91]
report:
  reference: hctnet
