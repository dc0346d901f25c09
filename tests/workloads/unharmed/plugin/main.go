// A library whose caller is preempted by Go's signal, on a goroutine's stack.
package main

import "C"

import (
	"runtime"
	"sync/atomic"
)

//export Collect
func Collect(times C.int) C.int {
	var done atomic.Int32
	go func() {
		for range int(times) {
			runtime.GC()
			done.Add(1)
		}
	}()
	for done.Load() < int32(times) {
	}
	return C.int(done.Load())
}

func main() {}
