// Spins in a function that is inlined into another.
package main

import "time"

var sink uint64

func inlinedStep(value uint64) uint64 {
	for i := uint64(0); i < 100000; i++ {
		value = value*31 + i
	}
	return value
}

//go:noinline
func goWork() {
	for start := time.Now(); time.Since(start) < 400*time.Millisecond; {
		sink = inlinedStep(sink)
	}
}

func main() {
	goWork()
}
