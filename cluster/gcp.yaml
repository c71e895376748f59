# Fill in what begins with YOUR_. Then, from the repository's root: ray up cluster/gcp.yaml
# Results go to a bucket that all nodes can write: --out gs://BUCKET/NAME
cluster_name: rayca
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: gcp
  region: europe-west4
  availability_zone: europe-west4-a
  project_id: YOUR_PROJECT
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
      machineType: n2-standard-4
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 150
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580
  cpu:
    min_workers: 0
    max_workers: 10
    resources: {CPU: 16}
    node_config:
      machineType: c2d-highcpu-16
      disks: *disk
      scheduling: [{preemptible: true}] # a lost node costs only the runs that it was doing
      serviceAccounts: &account
        - email: ray-autoscaler-sa-v1@YOUR_PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/devstorage.read_write]
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 24, GPU: 2}
    node_config:
      machineType: g2-standard-24
      disks: *disk
      scheduling: [{onHostMaintenance: TERMINATE}]
      serviceAccounts: *account

# Our torch is built for CUDA 13, which needs driver 580. A GPU node with an older one should not join.
initialization_commands:
  - >-
    nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null
    | awk -F. '/^[0-9]/ && $1 < 580 {print "NVIDIA driver " $0 " is older than 580"; exit 1}'
  - command -v docker || (sudo apt-get update -qq && sudo apt-get install -y -qq docker.io && sudo usermod -aG docker $USER)
  - >-
    ! nvidia-smi -L 2>/dev/null | grep -q GPU || sudo docker info | grep -q nvidia
    || (sudo apt-get install -y -qq nvidia-container-toolkit && sudo nvidia-ctk runtime configure --runtime=docker
    && sudo systemctl restart docker)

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
