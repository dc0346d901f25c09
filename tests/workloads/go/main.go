// Computes in an inlined function, then allocates, which the runtime does on the system stack.
package main

import (
	"os"
	"time"
)

var sink []byte
var total uint64

func mix(state uint64) uint64 {
	for round := uint64(0); round < 1000000; round++ {
		state = state*state + round
	}
	return state
}

//go:noinline
func compute() { total += mix(total) }

//go:noinline
func allocate() {
	for round := 0; round < 100; round++ {
		sink = make([]byte, 40000)
	}
}

//go:noinline
func readClock() {
	for round := 0; round < 10000; round++ {
		total += uint64(time.Now().Nanosecond())
	}
}

//go:noinline
func recurse(depth int) int {
	if depth == 0 {
		return 0
	}
	return recurse(depth-1) + 1
}

// A new goroutine's stack is small, so the runtime has to grow it again and again.
func growStack() {
	done := make(chan int)
	go func() { done <- recurse(1000) }()
	<-done
}

func main() {
	work := map[string]func(){"compute": compute, "allocate": allocate, "clock": readClock, "grow": growStack}
	for began := time.Now(); time.Since(began) < time.Second; {
		work[os.Args[1]]()
	}
}
