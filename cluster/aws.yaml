# From the repository's root: ray up cluster/aws.yaml
# Results go to a bucket that all nodes can write: --out s3://BUCKET/NAME
cluster_name: rayca
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: eu-west-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
auth_mode: token # `ray up` sends your ~/.ray/auth_token to every node. Make one with: ray get-auth-token --generate
docker:
  image: rayproject/ray:2.61.0-py311-gpu # it runs on machines without a GPU too
  container_name: rayca

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it only directs
    node_config:
      InstanceType: m7i.xlarge
      # AWS's current base image with Docker and NVIDIA's driver. Ray's own default is Ubuntu 18.04.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      # Create this profile, with access to the bucket. The head's also needs to launch instances, pass the role,
      # and read the image's name (ssm:GetParameters).
      IamInstanceProfile: {Name: rayca-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  cpu:
    min_workers: 0
    max_workers: 10
    resources: {CPU: 16}
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot} # a lost node costs only the runs that it was doing
      IamInstanceProfile: {Name: rayca-worker}
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge
      ImageId: *image
      IamInstanceProfile: {Name: rayca-worker}
      BlockDeviceMappings: *disk

# Our torch is built for CUDA 13, which needs driver 580. A GPU node with an older one should not join.
initialization_commands:
  - >-
    nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null
    | awk -F. '/^[0-9]/ && $1 < 580 {print "NVIDIA driver " $0 " is older than 580"; exit 1}'

# The checkout is copied to every node, and installed at the versions that the tests ran with.
file_mounts:
  /home/ray/rayca: .
rsync_exclude: [.git, .venv, runs]
head_setup_commands: [] # Ray's defaults would install a nightly build
worker_setup_commands: []
setup_commands:
  - pip install --constraint /home/ray/rayca/constraints.txt /home/ray/rayca

# The dashboard listens on the head's loopback alone. `ray dashboard` reaches it over SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --metrics-export-port=8080 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats --metrics-export-port=8080
