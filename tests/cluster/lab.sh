#!/usr/bin/env bash
# lab.sh FOLDER COMMAND...: runs COMMAND on a "laptop" that can reach two SSH hosts and nothing else.
# Each host has its own network, processes, name, home and /mnt. Needs root.
set -euo pipefail
folder=$1
shift

if [ "${LAB_STAGE:-}" = "" ]; then
    # Private namespaces: `ray stop` kills by name, and whatever is left ends with this script.
    LAB_STAGE=laptop exec unshare --net --pid --mount --fork --kill-child --mount-proc bash "$0" "$folder" "$@"
fi

if [ "$LAB_STAGE" = host ]; then
    number=$1
    hostname "host$number"
    mount --bind "$folder/host$number" /mnt
    until ip link show "in$number" >/dev/null 2>&1; do sleep 0.1; done
    ip link set lo up
    ip address add "10.77.0.$number/24" dev "in$number"
    ip link set "in$number" up
    mount --bind "$folder/passwd" /etc/passwd
    /usr/sbin/sshd -D -e -f "$folder/sshd_config" 2>"$folder/sshd$number.log" &
    wait
fi

mount -t tmpfs none /run
mkdir /run/sshd
ip link set lo up
ip link add lab type bridge
ip address add 10.77.0.1/24 dev lab
ip link set lab up
printf '127.0.0.1 localhost\n10.77.0.1 %s\n10.77.0.2 host2\n10.77.0.3 host3\n' "$(hostname)" >"$folder/hosts"
mount --bind "$folder/hosts" /etc/hosts
sed -E 's|^(root:[^:]*:0:0:[^:]*:)[^:]*:.*|\1/mnt/home:/bin/bash|' /etc/passwd >"$folder/passwd"

for number in 2 3; do
    LAB_STAGE=host unshare --net --pid --mount --uts --fork --mount-proc bash "$0" "$folder" $number &
    until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
    ip link add "out$number" type veth peer name "in$number" netns $!
    ip link set "out$number" master lab up
done
"$@"
