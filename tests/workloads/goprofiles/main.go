// Writes Go's own CPU and heap profiles. Its hot function is too large to inline without one.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"time"
)

var kept [][]byte
var total uint64

func scramble(state uint64) uint64 {
	for round := uint64(0); round < 50; round++ {
		state = state*state + round
		state ^= state>>3 + state<<5 + state>>7 + state<<9 + state>>11 + state<<13
		state ^= state>>4 + state<<6 + state>>8 + state<<10 + state>>12 + state<<14
		state ^= state>>15 + state<<16 + state>>17 + state<<18 + state>>19 + state<<20
	}
	return state
}

//go:noinline
func churn() {
	for round := 0; round < 10000; round++ {
		total += scramble(total)
	}
	kept = append(kept[len(kept)/2:], make([]byte, 1<<20))
}

func main() {
	cpu, _ := os.Create("cpu.pb")
	heap, _ := os.Create("heap.pb")
	pprof.StartCPUProfile(cpu)
	for began := time.Now(); time.Since(began) < time.Second; {
		churn()
	}
	pprof.StopCPUProfile()
	runtime.GC()
	pprof.WriteHeapProfile(heap)
}
