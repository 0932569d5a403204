// Writes three of Go's own profiles into the working directory.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"time"
)

var kept []byte

//go:noinline
func keep() {
	kept = make([]byte, 32<<20)
}

//go:noinline
func spin() {
	for began := time.Now(); time.Since(began) < time.Second; {
	}
}

func create(name string) *os.File {
	file, err := os.Create(name + ".pprof")
	if err != nil {
		panic(err)
	}
	return file
}

func main() {
	pprof.StartCPUProfile(create("cpu"))
	spin()
	pprof.StopCPUProfile()
	keep()
	runtime.GC()
	for _, name := range []string{"heap", "goroutine"} {
		pprof.Lookup(name).WriteTo(create(name), 0)
	}
}
