# The first process of an arm64 guest. The prelude and `sample` precede it.
# Emulation makes the start of a program long, and some stacks of that are cut.
export WORK_SECONDS=2
# Until the unwinder has said which parts it needs, each sample copies half a MiB, and emulation makes that slow.
WORK_SECONDS=6 FREQUENCY=29 sample huge /bin/stacks huge
for case in prologues deep in_signal on_alternate_stack ends_in_call through_plt in_vdso in_kernel in_thread in_context; do
    DEPTH=500 sample $case /bin/stacks $case
done
for case in compute allocate clock grow; do
    sample $case sh -c "/bin/go $case; /bin/go $case"
done
sample cgo /bin/cgo
sample calls-go /bin/calls-go
SOURCE='--source perf' sample perf /bin/split

profctl record --event heap --output /heap.pb -- stage allocate
report heap profctl top --input /heap.pb --sample-type alloc_space --json
stage hang &
sleep 1
profctl record --event off-cpu --pid $! --duration 2s --output /hang.pb
kill $!
report hang folded --input /hang.pb
report counts sh -c 'profctl record --counts --output /counts.pack -- /bin/loops 2>&1'
report trace sh -c 'profctl record --source trace --output /trace.pb -- /bin/loops 2>&1'

report from-x86 profctl loops --input /counted.pack
profctl record -F 199 --output /loops.pb -- /bin/loops
profctl pack --input /loops.pb --output /loops.pack
report loops.pack base64 /loops.pack

echo 'events = ["cpu", "memory"]' > /etc/config.toml
profiler-daemon --frequency 97 --config /etc/config.toml &
until profctl status >/dev/null 2>&1; do
    kill -0 $! || poweroff -f
    sleep 0.2
done
daemon=$!
# As in init.sh: the daemon first reads its own binary, and a reload restores the frequency.
profctl top >/dev/null 2>&1
kill -HUP $daemon
WORK_SECONDS=3 /bin/split
stage leak 32 &
until [ "$(awk '/RssAnon/ { print $2 }' /proc/$!/status)" -gt 32768 ]; do sleep 0.5; done
sleep 2
# The daemon names itself first, which can take longer than a query waits.
for _ in $(seq 30); do folded --process split 2>/dev/null | grep -q simulate && break; sleep 2; done
report split folded --process split
report growth profctl top --event memory --process stage --json
kill $! $daemon
wait
report history.tar sh -c 'tar -c /var/lib/profiler 2>/dev/null | gzip | base64'
