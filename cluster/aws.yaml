# A Ray cluster on AWS: a head that trains nothing, and spot GPU workers that come and go with the work.
# Put in your region, images and instance profiles. Only ssh is open to the outside.
#
#   ray up cluster/aws.yaml
#   ray rsync-up cluster/aws.yaml scans/ /home/ray/scans/
#   ray dashboard cluster/aws.yaml &           # an ssh tunnel to the job server
#   ray job submit --address http://127.0.0.1:8265 -- python jobs/cv.py /home/ray/scans --out s3://BUCKET/study
#   ray down cluster/aws.yaml
cluster_name: hctnet
auth_mode: token  # `ray up` sends ~/.ray/auth_token to every node
max_workers: 10
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # or a stopped node's disk would keep its copy of the scans

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/hctnet-ray:0.1.0  # from cluster/Dockerfile
  container_name: hctnet
  # Ray passes only --runtime=nvidia, which shows a container no GPU without NVIDIA_VISIBLE_DEVICES.
  run_options: ["--ulimit nofile=65536:65536", "-e NVIDIA_VISIBLE_DEVICES=all"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: ami-REPLACE  # with Docker and NVIDIA's driver, such as the Deep Learning Base GPU AMI
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
      # It must be allowed to start instances, to use the bucket, and to pass on the workers' role (iam:PassRole).
      IamInstanceProfile: {Name: REPLACE}
  gpu:
    min_workers: 0
    max_workers: 10
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: ami-REPLACE
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: REPLACE}  # allowed to use the bucket

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
