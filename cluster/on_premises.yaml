# Fill in the addresses and the user. Then, from the repository's root: ray up cluster/on_premises.yaml
# Ray finds each machine's CPUs and GPUs. Results go to a folder that all of them mount: --out /mnt/shared/NAME
cluster_name: rayca

provider:
  type: local
  head_ip: 192.0.2.1
  worker_ips: [192.0.2.2, 192.0.2.3]
min_workers: 2
max_workers: 2
auth:
  ssh_user: YOUR_USER
auth_mode: token # `ray up` sends your ~/.ray/auth_token to every node. Make one with: ray get-auth-token --generate
docker:
  image: rayproject/ray:2.61.0-py311-gpu # it runs on machines without a GPU too
  container_name: rayca
  run_options: [--volume /mnt/shared:/mnt/shared]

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
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --metrics-export-port=8080 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats --metrics-export-port=8080
