// Go's runtime takes SIGURG for itself when this is loaded, and preempts goroutines with it.
package main

import "C"
import (
	"runtime"
	"sync/atomic"
)

//export collect_while_spinning
func collect_while_spinning() C.long {
	var started, stopped atomic.Bool
	go func() {
		started.Store(true)
		for !stopped.Load() {
		}
	}()
	for !started.Load() {
		runtime.Gosched()
	}
	// It ends only if the signal stops the loop above.
	runtime.GC()
	stopped.Store(true)
	return 1
}

func main() {}
