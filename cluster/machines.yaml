# A Ray cluster on GPU machines of your own. Each needs Docker, NVIDIA's container toolkit and ssh.
# Put in your addresses, user, image and folders. The scans need be on the head only.
#
#   ray up cluster/machines.yaml
#   ray dashboard cluster/machines.yaml &      # an ssh tunnel to the job server
#   ray job submit --address http://127.0.0.1:8265 -- python jobs/cv.py /data/scans --out /shared/study
#   ray down cluster/machines.yaml
cluster_name: hctnet
auth_mode: token  # `ray up` sends ~/.ray/auth_token to every node

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu  # with user id 1000, as in the image, or the container cannot read its token
  ssh_private_key: ~/.ssh/id_ed25519

docker:
  image: REGISTRY/hctnet-ray:0.1.0  # from cluster/Dockerfile
  container_name: hctnet
  # /shared is one folder on all machines, such as an NFS mount, that user 1000 may write to.
  # Ray passes only --runtime=nvidia, which shows a container no GPU without NVIDIA_VISIBLE_DEVICES.
  run_options: ["--volume /shared:/shared", "--ulimit nofile=65536:65536", "-e NVIDIA_VISIBLE_DEVICES=all"]
  head_run_options: ["--volume /data:/data:ro"]

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
