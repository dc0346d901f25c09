# The first process of a guest that has only busybox. The prelude precedes it.
# Under emulation the daemon's work takes many times its usual share of the machine.
printf 'events = ["cpu", "run-queue", "memory"]\ncpu_budget = "100%%"\n' > /etc/config.toml
profiler-daemon --frequency 97 --config /etc/config.toml &
until profctl status >/dev/null 2>&1; do
    kill -0 $! || poweroff -f
    sleep 0.2
done

# Under emulation, reading its own binary and the C library keeps the daemon busy for seconds.
# A reload then restores the frequency, if that made it fall behind.
profctl top >/dev/null 2>&1
kill -HUP $!

# A hybrid host has the unit in v2 and, with Docker's own driver, the container only in v1.
id=0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
mkdir -p /v2 /v1
mount -t cgroup2 none /v2
mount -t cgroup -o pids none /v1
run_in() {
    mkdir -p "$1"
    sh -c "echo \$\$ > $1/cgroup.procs; exec $2"
}
# As the kubelet lays them out.
pod=2c48913c-b29f-11e7-9350-020968147796
mkdir -p /var/log/pods/shop_cart-0_$pod /var/log/containers
touch /var/log/containers/cart-0_shop_app-e${id#0}.log
WORK_SECONDS=0.5 run_in /v2/kubepods/burstable/pod$pod/e${id#0} "/bin/stacks plain"
report pods profctl top --by pod --label namespace=shop --label container_name=app --json
WORK_SECONDS=2 run_in /v2/system.slice/web.service /bin/split
WORK_SECONDS=0.7 run_in /v2/machine.slice/libpod-$id.scope "/bin/stacks plain"
WORK_SECONDS=0.7 run_in /v1/docker/f${id#0} "/bin/stacks in_kernel"
report unit folded --unit web --process split
report container-v2 folded --container 0123456789ab
report container-v1 folded --cgroup /docker
report units profctl top --by unit --json
report containers profctl top --by container --json

# One module takes the other's place. The loop device does its work in a kernel thread.
keep_busy() { timeout 3 sh -c "while :; do dd if=/dev/zero of=$1 bs=1M count=16 oflag=direct 2>/dev/null; done"; }
insmod /modules/brd.ko rd_nr=1 rd_size=16384
keep_busy /dev/ram0
profctl top >/dev/null
rmmod brd
insmod /modules/loop.ko
truncate -s 16M /disk
losetup /dev/loop0 /disk
keep_busy /dev/loop0
report all folded
report modules profctl top --json
report status profctl status --json

# A quota, and a limit that a leak runs into.
echo '+cpu +memory' > /v2/cgroup.subtree_control
mkdir /v2/slow.service /v2/leaky.service
echo '20000 100000' > /v2/slow.service/cpu.max
echo 48M > /v2/leaky.service/memory.max
report delay run_in /v2/slow.service "/bin/stage compute 4"
report quota grep throttled_usec /v2/slow.service/cpu.stat
report throttled profctl top --event run-queue --unit slow --json
run_in /v2/leaky.service "/bin/stage leak 100"
report killed profctl timeline --event memory --by unit --json
report growth profctl top --event memory --unit leaky --json

stage hang &
sleep 1
profctl record --event off-cpu --pid $! --duration 2s --output /hang.pb
kill $!
report hang folded --input /hang.pb --show-releaser
profctl record --event heap --output /heap.pb -- stage allocate
report heap profctl top --input /heap.pb --sample-type alloc_space --json

profctl record --event off-cpu --output /waits.pb -- sleep 1
report waits folded --input /waits.pb

# Debian's kernels forbid users their own perf events, unless this is lowered.
printf 'root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n' > /etc/passwd
WORK_SECONDS=2 profctl record --source ebpf --output /tmp/lua.pb -- luajit /bin/cases.lua split
report lua folded --input /tmp/lua.pb
chmod 777 /tmp /
as_user() { su user -c "WORK_SECONDS=2 /bin/profctl record --output /tmp/own.pb -- /bin/split" 2>&1; }
report forbidden as_user
report traced folded --input /tmp/own.pb
echo 2 > /proc/sys/kernel/perf_event_paranoid
as_user
report own folded --input /tmp/own.pb

echo 2 > /proc/sys/kernel/kptr_restrict
profctl record --frequency 150 --output /hidden.pb -- /bin/stacks in_kernel
report hidden folded --input /hidden.pb
report hidden-doctor profctl doctor --input /hidden.pb
