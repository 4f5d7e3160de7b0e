// Writes cpu.pprof and heap.pprof with Go's own profiler.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var (
	sum  int
	kept []byte
)

//go:noinline
func spin() {
	for turn := 0; turn < 300_000_000; turn++ {
		sum += turn % 7
	}
}

//go:noinline
func hoard() {
	kept = make([]byte, 64<<20)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func create(name string) *os.File {
	file, err := os.Create(name)
	check(err)
	return file
}

func main() {
	check(pprof.StartCPUProfile(create("cpu.pprof")))
	spin()
	pprof.StopCPUProfile()
	hoard()
	runtime.GC()
	check(pprof.WriteHeapProfile(create("heap.pprof")))
}
