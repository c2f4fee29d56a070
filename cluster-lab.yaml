# A cluster of your own machines. See docs/clusters.md. Edit the lines marked EDIT, then:
#   ray up cluster-lab.yaml
#   python -m raysweep sweeps/lorot_lambda.py

cluster_name: raysweep-lab

auth:
  ssh_user: me # EDIT
  ssh_private_key: ~/.ssh/raysweep # EDIT: a key made for this, since Ray copies it to the head

provider:
  type: local
  head_ip: 192.0.2.1 # EDIT
  worker_ips: [192.0.2.2, 192.0.2.3] # EDIT
  raysweep:
    store: /shared/raysweep/runs # EDIT: a folder that every machine has, or s3://…
    data: /shared/raysweep/data # EDIT: likewise

file_mounts: { ~/raysweep: . }
rsync_exclude: [.git, .env]
rsync_filter: [.gitignore]

setup_commands: [sh ~/raysweep/cluster/install.sh]

# The dashboard stays on the head's loopback, and Ray's token stays on.
# With Ray's newer autoscaler, this provider's workers never join.
head_start_ray_commands:
  - ray stop
  - . ~/.raysweep/environment && RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - . ~/.raysweep/environment && ray start --address=$RAY_HEAD_IP:6379
