/* The benchmark's workloads. Work is counted in steps, never in time, so that a cold cache or a slow clock shows.
 *
 *   load calibrate KIB                      prints the nanoseconds of one step
 *   load service KIB STEPS WORKERS PARTS    reads "length count due..." and prints each latency, all in nanoseconds
 *   load spin|thrash|wake FILE              counts its units of work in the first 8 bytes of FILE
 *
 * With KIB 0 a step is arithmetic. Otherwise it follows one pointer through a table of that size.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

enum { LINE = 64, MIB = 1 << 20, THRASH_MIB = 64, UNIT_STEPS = 50000, NAP_NS = 50000 };
#define NS_PER_S INT64_C(1000000000)

static struct line { uint64_t next; char rest[LINE - sizeof(uint64_t)]; } *table;
static uint64_t lines;
static _Thread_local volatile uint64_t sink; /* keeps the compiler from dropping the work */

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "load: %s failed\n", what);
        exit(1);
    }
}

static int64_t now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void sleep_until(int64_t ns) {
    struct timespec until = {ns / NS_PER_S, ns % NS_PER_S};
    if (ns > now_ns(CLOCK_MONOTONIC))
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {}
}

static uint64_t scramble(uint64_t x) {
    x ^= x << 13;
    x ^= x >> 7;
    return x ^ x << 17;
}

static void *allocate(size_t bytes) {
    void *memory = NULL;
    require(posix_memalign(&memory, 2 * MIB, bytes) == 0, "allocation");
    madvise(memory, bytes, MADV_HUGEPAGE); /* if it can be had: the cache is the subject, not the TLB */
    return memset(memory, 0, bytes);
}

/* One random cycle through every line, by Sattolo's shuffle, so that no prefetcher can follow it. */
static void build_table(uint64_t kib) {
    if (!(lines = kib * 1024 / LINE)) return;
    table = allocate(lines * LINE);
    for (uint64_t i = 0; i < lines; i++) table[i].next = i;
    for (uint64_t i = lines - 1, x = 1; i > 0; i--) {
        uint64_t j = (x = scramble(x)) % i, held = table[i].next;
        table[i].next = table[j].next;
        table[j].next = held;
    }
}

static void work(uint64_t steps, uint64_t seed) {
    uint64_t x = scramble(seed + 1);
    if (lines)
        for (x %= lines; steps--;) x = table[x].next;
    else
        while (steps--) x = scramble(x);
    sink = x;
}

/* The fastest of many short runs: the one with a warm cache that nothing disturbed. */
static void calibrate(void) {
    int64_t best_ns = INT64_MAX;
    for (int run = 0; run < 100; run++) {
        int64_t began_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);
        work(2 * UNIT_STEPS, run);
        int64_t took_ns = now_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
        if (took_ns < best_ns) best_ns = took_ns;
    }
    printf("%f\n", (double)best_ns / (2 * UNIT_STEPS));
}

static struct {
    pthread_barrier_t gate;
    int64_t began_ns, *due_ns, *done_ns;
    size_t requests, parts;
    uint64_t steps_per_part;
    atomic_size_t next_part;
} service;

/* The schedule is the queue: a free worker takes the next part and sleeps until it is due. No sender can lag. */
static void *worker(void *unused) {
    for (;;) {
        pthread_barrier_wait(&service.gate);
        for (size_t part; (part = service.next_part++) < service.requests * service.parts;) {
            sleep_until(service.began_ns + service.due_ns[part / service.parts]);
            work(service.steps_per_part, part);
            service.done_ns[part] = now_ns(CLOCK_MONOTONIC) - service.began_ns;
        }
        pthread_barrier_wait(&service.gate);
    }
    return unused;
}

static void print_latencies(void) {
    for (size_t request = 0; request < service.requests; request++) {
        int64_t last_ns = 0, *done_ns = &service.done_ns[request * service.parts];
        for (size_t part = 0; part < service.parts; part++)
            if (done_ns[part] > last_ns) last_ns = done_ns[part];
        printf("%" PRId64 " ", last_ns - service.due_ns[request]);
    }
    puts("");
    fflush(stdout);
}

static void serve(uint64_t steps, unsigned workers, size_t parts) {
    pthread_t thread;
    service.parts = parts;
    service.steps_per_part = steps / parts;
    prctl(PR_SET_TIMERSLACK, 1); /* or every request would arrive 50 microseconds late */
    pthread_barrier_init(&service.gate, NULL, workers + 1);
    while (workers--) require(pthread_create(&thread, NULL, worker, NULL) == 0, "starting a thread");
    for (int64_t length_ns; scanf("%" SCNd64 " %zu", &length_ns, &service.requests) == 2;) {
        service.due_ns = calloc(service.requests + 1, sizeof(int64_t));
        service.done_ns = calloc(service.requests * parts + 1, sizeof(int64_t));
        require(service.due_ns && service.done_ns, "allocation");
        for (size_t i = 0; i < service.requests; i++)
            require(scanf("%" SCNd64, &service.due_ns[i]) == 1, "reading the schedule");
        service.next_part = 0;
        service.began_ns = now_ns(CLOCK_MONOTONIC);
        pthread_barrier_wait(&service.gate);
        pthread_barrier_wait(&service.gate);
        sleep_until(service.began_ns + length_ns);
        print_latencies();
        free(service.due_ns);
        free(service.done_ns);
    }
}

static void batch(const char *kind, const char *path) {
    int thrash = !strcmp(kind, "thrash"), wake = !strcmp(kind, "wake");
    require(thrash || wake || !strcmp(kind, "spin"), "reading the arguments");
    volatile uint64_t *units = mmap(NULL, sizeof *units, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    require(units != MAP_FAILED, "mapping the counter");
    volatile char *memory = thrash ? allocate(THRASH_MIB * MIB) : NULL;
    for (uint64_t unit = 0;; *units = ++unit) {
        if (thrash)
            for (size_t at = 0; at < MIB; at += LINE) memory[unit % THRASH_MIB * MIB + at]++;
        else
            work(UNIT_STEPS, unit);
        if (wake) sleep_until(now_ns(CLOCK_MONOTONIC) + NAP_NS);
    }
}

int main(int count, char **word) {
    if (count == 3 && !strcmp(word[1], "calibrate")) {
        build_table(atoll(word[2]));
        calibrate();
    } else if (count == 6 && !strcmp(word[1], "service")) {
        build_table(atoll(word[2]));
        serve(atoll(word[3]), atoi(word[4]), atoi(word[5]));
    } else {
        require(count == 3, "reading the arguments");
        batch(word[1], word[2]);
    }
    return 0;
}
