// Works in many goroutines, changes all its threads by a signal, and has a child do the same.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

//go:noinline
func work(rounds uint64) (state uint64) {
	for round := range rounds {
		state = state*31 + state>>7 + round
	}
	return state
}

func main() {
	var group sync.WaitGroup
	results := make([]uint64, 8)
	for index := range results {
		group.Go(func() { results[index] = work(30_000_000) })
	}
	problem := syscall.Setgid(os.Getgid())
	group.Wait()
	if len(os.Args) == 1 {
		printed, failure := exec.Command(os.Args[0], "child").Output()
		fmt.Print("child ", failure, " ", string(printed))
	}
	fmt.Println(problem, results)
}
