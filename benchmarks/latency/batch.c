/* The batch work for which Debian has no program that counts its progress.
 *
 *   batch memory|threads FILE        counts its units of work in the first 8 bytes of FILE
 *   batch schedule POLICY NS TID...  gives those threads a scheduling policy and a slice; 0 is the default of each
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LINE = 64, MIB = 1 << 20, STREAM_MIB = 256, THREADS = 100, UNIT_STEPS = 50000, NAP_US = 1000 };

static _Atomic uint64_t *units;

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "batch: %s failed\n", what);
        exit(1);
    }
}

/* A unit is a write to each cache line of one MiB, of far more than any cache holds. */
static void stream(void) {
    volatile char *memory = malloc(STREAM_MIB * MIB);
    require(memory != NULL, "allocation");
    for (size_t at = 0; at < STREAM_MIB * MIB; at += LINE) memory[at] = 0;
    for (uint64_t unit = 0;; *units = ++unit)
        for (size_t at = 0; at < MIB; at += LINE) memory[unit % STREAM_MIB * MIB + at]++;
}

/* A unit is a fixed run of arithmetic, and a nap. */
static void *work_and_nap(void *unused) {
    for (volatile uint64_t state = 1;; ++*units) {
        uint64_t x = state;
        for (int step = 0; step < UNIT_STEPS; step++) {
            x ^= x << 13;
            x ^= x >> 7;
            x ^= x << 17;
        }
        state = x;
        usleep(NAP_US);
    }
    return unused;
}

static void set_scheduling(pid_t thread, uint32_t policy, uint64_t slice_ns) {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        uint32_t nice, priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } attributes = {.size = sizeof attributes, .policy = policy, .runtime_ns = slice_ns};
    require(!syscall(SYS_sched_setattr, thread, &attributes, 0) || errno == ESRCH, "sched_setattr");
}

int main(int count, char **word) {
    require(count >= 3, "reading the arguments");
    if (!strcmp(word[1], "schedule")) {
        for (int i = 4; i < count; i++) set_scheduling(atoi(word[i]), atoi(word[2]), atoll(word[3]));
        return 0;
    }
    units = mmap(NULL, sizeof *units, PROT_READ | PROT_WRITE, MAP_SHARED, open(word[2], O_RDWR), 0);
    require(units != MAP_FAILED, "mapping the counter");
    if (!strcmp(word[1], "memory")) stream();
    pthread_t thread;
    for (int i = 1; i < THREADS; i++) require(!pthread_create(&thread, NULL, work_and_nap, NULL), "starting a thread");
    work_and_nap(NULL);
}
