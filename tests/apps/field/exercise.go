// What Go's runtime asks of a kernel: threads, preemption by signal, faults, polling and the vDSO.
package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// churn makes 16 MiB of garbage, of which the last part stays alive.
func churn(seed int, sums chan<- int) {
	var kept [64][]byte
	for round := 0; round < 2048; round++ {
		kept[round%64] = bytes.Repeat([]byte{byte(seed)}, 8192)
	}
	sum := 0
	for _, block := range kept {
		sum += int(block[8191])
	}
	sums <- sum
}

func readNil(pointer *int) (outcome any) {
	defer func() { outcome = recover() }()
	return *pointer
}

// readClockWithoutVdso crashes only if the runtime has found the vDSO.
func readClockWithoutVdso() {
	var start, end uintptr
	for _, line := range bytes.Split(must(os.ReadFile("/proc/self/maps")), []byte("\n")) {
		if bytes.HasSuffix(line, []byte("[vdso]")) {
			must(fmt.Sscanf(string(line), "%x-%x", &start, &end))
		}
	}
	syscall.Syscall(syscall.SYS_MUNMAP, start, end-start, 0)
	time.Now()
}

func main() {
	if len(os.Args) > 1 {
		readClockWithoutVdso()
		return
	}
	// No collection can start until a signal has preempted this.
	go func() {
		for {
		}
	}()
	sums, total := make(chan int), 0
	for seed := 1; seed <= 8; seed++ {
		go churn(seed, sums)
	}
	for seed := 1; seed <= 8; seed++ {
		total += <-sums
	}
	debug.FreeOSMemory()
	fmt.Println(runtime.NumCPU(), "CPUs", total)
	fmt.Println(readNil(nil))

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		connection := must(listener.Accept())
		must(connection.Write(make([]byte, 1<<20)))
		connection.Close()
	}()
	fmt.Println(must(io.Copy(io.Discard, must(net.Dial("tcp", listener.Addr().String())))))

	began := time.Now()
	time.Sleep(20 * time.Millisecond)
	crash := exec.Command(must(os.Executable()), "without-vdso").Run()
	_, crashed := crash.(*exec.ExitError)
	fmt.Println("slept", time.Since(began) >= 20*time.Millisecond, "vDSO", crashed)
}
