// Spends time in each place where Go leaves a goroutine's stack. With an argument, it does so twice.
package main

import (
	"os"
	"runtime"
	"sync"
	"syscall"
)

var sink uint64 = 7
var kept [64][]*uint64
var list *link

type link struct{ next *link }

//go:noinline
func frameless(x uint64) uint64 {
	for i := 0; i < 100_000; i++ {
		x = x*6364136223846793005 ^ x>>29
	}
	return x
}

//go:noinline
func computing() { sink = frameless(sink) }

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	var ballast [64]int
	ballast[depth%64] = descend(depth - 1)
	return ballast[sink%64]
}

//go:noinline
func grower(done chan int) { done <- descend(200) }

// The collector would adapt the first size of a stack, so this runs before any collection.
//
//go:noinline
func growing() {
	done := make(chan int)
	go grower(done)
	<-done
}

//go:noinline
func allocating() {
	for i := range kept {
		kept[i] = make([]*uint64, 8000)
	}
}

// The list gives each collection much to mark.
//
//go:noinline
func collecting() {
	if list == nil {
		for i := 0; i < 100_000; i++ {
			list = &link{list}
		}
	}
	runtime.GC()
}

var profiling sync.Once

// Go's profiler walks the stack in its handler. The handlers of other signals are too short to sample.
//
//go:noinline
func signalling() {
	profiling.Do(func() { runtime.SetCPUProfileRate(1) })
	signalFrom(20)
}

//go:noinline
func signalFrom(depth int) {
	if depth > 0 {
		signalFrom(depth - 1)
		return
	}
	for _, signal := range []syscall.Signal{syscall.SIGURG, syscall.SIGPROF} {
		syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), signal)
	}
}

func cpuTime() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

var phases = []func(){computing, growing, allocating, collecting, signalling}

func main() {
	runtime.GOMAXPROCS(1)
	if len(os.Args) > 1 {
		phases = append(phases, phases...)
	}
	for _, phase := range phases {
		for end := cpuTime() + 500_000_000; cpuTime() < end; {
			phase()
		}
	}
}
