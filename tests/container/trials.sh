# Runs in the guest, where `run` has set the upper-case lists. Each trial has a fresh cgroup, and no swap.
set +e
mounted=/sys/fs/cgroup bad=0
if [ "$CGROUP" = v1 ]; then
  umount $mounted && mount -t tmpfs tmpfs $mounted && mkdir $mounted/memory &&
    mount -t cgroup -o memory,cpu cgroup $mounted/memory || exit 2
  group=$mounted/memory/trial max=memory.limit_in_bytes current=memory.usage_in_bytes
else
  echo +memory +cpu >$mounted/cgroup.subtree_control || exit 2
  group=$mounted/trial max=memory.max current=memory.current
fi
modprobe -a virtio_pci virtio_blk && mkdir /disk && mount -t ext4 /dev/vda /disk || exit 2
truncate -s 300M /disk/data
# The kernel's report of each kill would fill the console.
dmesg -n 1

inside() { sh -c "echo \$\$ >$group/cgroup.procs && exec $*"; }
beside() { inside "$@" >/dev/null 2>&1 & }

# The setups. Each changes the cgroup of 256 MiB before the server starts, or while the server runs.
gibibyte() { echo 1G >$group/$max; }
clean_cache() { echo 1 >/proc/sys/vm/drop_caches; inside dd if=/disk/data of=/dev/null bs=1M 2>/dev/null; }
writer() { beside dd if=/dev/zero of=/disk/log bs=1M count=300; }
tmpfs() { inside dd if=/dev/zero of=/tmp/fill bs=1M count=128 2>/dev/null; }
sibling() { beside $heap sibling=128; until [ -e /tmp/ready ]; do usleep 20000; done; }
second_server() { beside $heap queries=2; }
lower_before_growth() { (usleep 240000; echo 128M >$group/$max) & }
# The kernel kills at once if the limit goes below what is in use.
lower_to_use() { (sleep 1; echo $(($(cat $group/$current) + 8 * 1024 * 1024)) >$group/$max) & }
high() { echo max >$group/memory.max; echo 256M >$group/memory.high; }
lower_high() { (sleep 1; echo 128M >$group/memory.high) & }
cpu_percent() {
  if [ "$CGROUP" = v1 ]; then echo ${1}000 >$group/cpu.cfs_quota_us; else echo ${1}000 100000 >$group/cpu.max; fi
}

# trial NAME SETUP SETTING...
trial() {
  name=$1 setup=$2 killed=0 wrong=0
  shift 2
  echo "$name" | grep -Eqx "$TRIALS" || return
  for _ in $(seq "$REPEATS"); do
    mkdir $group && echo 256M >$group/$max && $setup || exit 2
    inside timeout 120 $heap "$@" $SETTINGS >/tmp/out 2>&1
    status=$?
    kills=$(cat $group/memory.events $group/memory.oom_control 2>/dev/null | sed -n 's/^oom_kill //p')
    if [ "$kills" != 0 ]; then killed=$((killed + 1)); elif [ $status != 0 ]; then wrong=$((wrong + 1)); fi
    echo "    $(cat /tmp/out)"
    kill $(cat $group/cgroup.procs) 2>/dev/null
    wait
    rm -f /tmp/fill /tmp/ready /disk/log
    until rmdir $group 2>/dev/null; do usleep 20000; done
  done
  echo "$CGROUP $heap huge=$huge $name: killed $killed, wrong $wrong, of $REPEATS"
  [ $killed$wrong = 00 ] || bad=1
}

for huge in $HUGE_PAGES; do
  echo $huge >/sys/kernel/mm/transparent_hugepage/enabled || exit 2
  for heap in $HEAPS; do
    # With huge pages, each thread's heap wastes some of the container.
    trial small-steps : reach=$([ $huge = never ] && echo 205 || echo 0)
    [ $huge = never ] && trial blocked-threads : queries=48 step=4 stop=4 innocent=1
    trial many-queries : queries=16 hold=4
    trial large-step : queries=1 step=16
    trial large-steps : step=16
    trial vector : queries=1 vector=1
    trial vectors : vector=1
    trial hidden : queries=1 hidden=100
    trial gibibyte-steps gibibyte step=16
    trial gibibyte-vector gibibyte queries=1 vector=1
    trial clean-cache clean_cache queries=2
    trial dirty-cache writer queries=2 idle=50
    trial tmpfs tmpfs
    trial sibling sibling
    trial two-servers second_server queries=2
    trial max-lowered-early lower_before_growth
    trial max-lowered-late lower_to_use stop=40
    trial half-a-cpu 'cpu_percent 50'
    trial tenth-of-a-cpu 'cpu_percent 10'
    # Version 1 has no `memory.high`.
    [ "$CGROUP" = v1 ] && continue
    trial high high
    trial high-large-steps high step=16
    trial high-lowered lower_high stop=40 wait=20000
  done
done
exit $bad
