# Runs in the guest, where `run` has set the upper-case lists. Each trial has a fresh cgroup of 256 MiB.
set +e
mounted=/sys/fs/cgroup bad=0
if [ "$CGROUP" = v1 ]; then
  umount $mounted && mount -t tmpfs tmpfs $mounted && mkdir $mounted/memory &&
    mount -t cgroup -o memory cgroup $mounted/memory || exit 2
  group=$mounted/memory/trial max=memory.limit_in_bytes
else
  echo +memory +cpu >$mounted/cgroup.subtree_control || exit 2
  group=$mounted/trial max=memory.max
fi
dmesg -n 1

inside() { sh -c "echo \$\$ >$group/cgroup.procs && exec $*"; }
sibling() { inside $heap sibling=128 & until [ -e /tmp/ready ]; do usleep 20000; done; }
tmpfs() { inside dd if=/dev/zero of=/tmp/fill bs=1M count=128 2>/dev/null; }
lowered() { (usleep 240000; echo 128M >$group/$max) & }
high() { echo max >$group/memory.max; echo 256M >$group/memory.high; }
throttled() { echo 10000 100000 >$group/cpu.max; }

# trial NAME SETUP SETTING...
trial() {
  name=$1 setup=$2 killed=0 wrong=0
  shift 2
  echo "$name" | grep -Eqx "$TRIALS" || return
  for _ in $(seq "$REPEATS"); do
    mkdir $group && echo 256M >$group/$max && $setup
    inside timeout 120 $heap "$@" >/tmp/out 2>&1
    status=$?
    kills=$(cat $group/memory.events $group/memory.oom_control 2>/dev/null | sed -n 's/^oom_kill //p')
    if [ "$kills" != 0 ]; then killed=$((killed + 1)); elif [ $status != 0 ]; then wrong=$((wrong + 1)); fi
    echo "    $(cat /tmp/out)"
    kill $(cat $group/cgroup.procs) 2>/dev/null
    wait
    rm -f /tmp/fill /tmp/ready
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
    trial many-queries : queries=16 hold=4
    trial large-step : queries=1 step=16
    trial large-steps : step=16
    trial vector : queries=1 vector=1
    trial vectors : vector=1
    trial hidden : queries=1 hidden=100
    trial tmpfs tmpfs
    trial sibling sibling
    trial lowered lowered
    [ "$CGROUP" = v1 ] && continue
    trial high high step=16
    trial throttled throttled
  done
done
exit $bad
