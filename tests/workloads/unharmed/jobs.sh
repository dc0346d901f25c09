# A shell's job control, and a parallel build.
set -m
sleep 600 &
kill -STOP %1
wait %1
echo "stopped: $?"
bg %1 >/dev/null
kill %1
until ! kill -0 $! 2>/dev/null; do :; done
yes | head -1
echo "${PIPESTATUS[@]}"
rm -rf build && mkdir build && cd build || exit
for number in 1 2 3 4 5 6; do echo "int f$number(int x) { return x * $number; }" >$number.c; done
printf 'all.a: 1.o 2.o 3.o 4.o 5.o 6.o\n\tar rcD $@ $^\n' >Makefile
make --silent -j4 CFLAGS=-O2 && cksum all.a
