#!/bin/bash
# A Slurm of two nodes with 8 make-believe GPUs each, kept in the folder $1. Run it as the first
# process of new network, mount and PID namespaces: it all ends when standard input closes.
set -e
cd "$1"
ip link set lo up
ip addr add 127.0.0.2/8 dev lo  # getaddrinfo resolves nothing while 127.0.0.1 is the only address
mount -t tmpfs tmpfs /dev/shm   # ranks that crash leave their segments here

mkdir state n1 n2
(umask 077 && head -c 128 /dev/urandom >munge.key)
for gpu in {0..7}; do mknod "gpu$gpu" c 1 3; done
echo "Name=gpu File=$PWD/gpu[0-7] Flags=amd_gpu_env" >gres.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.sock
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/%n.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
ReturnToService=2
KillWait=2
MpiDefault=pmi2
GresTypes=gpu
NodeName=n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[6818-6819] CPUs=64 Gres=gpu:8 Features=MI250
PartitionName=DEFAULT Nodes=ALL State=UP
PartitionName=batch Default=YES
PartitionName=standard-g
PartitionName=gpu
END

export SLURM_CONF=$PWD/slurm.conf
# --force: pytest's folders are closed to other users, which munged would refuse.
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.sock" \
    --pid-file="$PWD/munged.pid" --log-file="$PWD/munged.log" --seed-file="$PWD/munge.seed"
slurmctld
slurmd -N n1
slurmd -N n2
for _ in {1..150}; do
    if [[ $(sinfo --noheader --partition=batch --format='%D %t') == "2 idle" ]]; then
        echo ready
        read -r _ || exit 0
    fi
    sleep 0.2
done
cat ./*.log >&2
exit 1
