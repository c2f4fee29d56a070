# A cluster on AWS. See docs/clusters.md. Edit the lines marked EDIT, then:
#   ray up cluster.yaml
#   python -m raysweep sweeps/lorot_lambda.py

cluster_name: raysweep
max_workers: &max_workers 4 # EDIT: the most GPU machines at once, which caps the cost

provider:
  type: aws
  region: us-west-2 # EDIT
  raysweep:
    store: s3://my-bucket/runs # EDIT: the bucket that cluster/aws.yaml created
    data: s3://my-bucket/data # EDIT: for datasets that do not download by themselves
    # EDIT: an Ubuntu 24.04 image with NVIDIA's driver. docs/clusters.md has the command to find it.
    image: &image ami-00000000000000000
    worker_type: &worker_type g6.xlarge # EDIT
  key_pair: { key_name: raysweep }
  cache_stopped_nodes: false # or idle machines would go on paying for their disks

auth: { ssh_user: ubuntu }
idle_timeout_minutes: 5
head_node_type: head

available_node_types:
  head:
    resources: { CPU: 0 } # it only drives the sweep
    node_config:
      InstanceType: m6i.xlarge
      ImageId: *image
      IamInstanceProfile: { Name: raysweep-head }
      BlockDeviceMappings: &disk
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 200, VolumeType: gp3 } }
  gpu:
    min_workers: 0
    max_workers: *max_workers
    resources: {}
    node_config:
      InstanceType: *worker_type
      ImageId: *image
      IamInstanceProfile: { Name: raysweep-worker }
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: *disk

file_mounts: { ~/raysweep: . }
rsync_exclude: [.git, .env]
rsync_filter: [.gitignore]

initialization_commands:
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv
setup_commands: [sh ~/raysweep/cluster/install.sh]
head_setup_commands: []

# The dashboard stays on the head's loopback, and Ray's token stays on.
head_start_ray_commands:
  - ray stop
  - . ~/.raysweep/environment && ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - . ~/.raysweep/environment && ray start --address=$RAY_HEAD_IP:6379
