#!/bin/bash
# Runs a command beside a one-node Slurm of its own, which lives in the current folder.
set -eu
read -r controller node < <(python3 -c '
import socket
ends = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(end.getsockname()[1] for end in ends))')
mkdir -p slurm
export SLURM_CONF=$PWD/slurm/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller
SlurmdPort=$node
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
AuthInfo=socket=$PWD/slurm/socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
StateSaveLocation=$PWD/slurm
SlurmdSpoolDir=$PWD/slurm
SlurmctldPidFile=$PWD/slurm/controller.pid
SlurmdPidFile=$PWD/slurm/node.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
CONF
# Nothing here uses cgroups. Naming the plugin keeps slurmd from requiring a mount, or systemd.
echo CgroupPlugin=cgroup/v1 > slurm/cgroup.conf

trap 'kill $(jobs -p); wait' EXIT
mungekey --keyfile slurm/key
munged --foreground --force --key-file slurm/key --socket "$PWD/slurm/socket" \
  --pid-file slurm/munged.pid --seed-file slurm/seed > slurm/munged.log 2>&1 &
for _ in $(seq 100); do [ -S slurm/socket ] || sleep 0.1; done
slurmctld -D > slurm/controller.log 2>&1 &
slurmd -D -N localhost > slurm/node.log 2>&1 &
timeout 300 "$@"
