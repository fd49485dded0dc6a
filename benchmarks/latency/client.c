/* An open-loop client: requests fall due by a schedule, and latency counts from then, so queueing is not hidden.
 *
 *   client redis|postgres|http PORT CONNECTIONS
 *
 * It reads a length, a count and that many due times, and then writes each latency. All are 64-bit nanoseconds.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MAX_ANSWER = 1 << 16, ACCOUNTS = 100000, PATIENCE_S = 30 };
#define NS_PER_S INT64_C(1000000000)

static struct connection { int fd; size_t request, got; char answer[MAX_ANSWER + 1]; } *connections, **idle;
static size_t pool_size, idle_first, idle_count;
static enum { REDIS, POSTGRES, HTTP } protocol;
static int poller;

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "client: %s failed\n", what);
        exit(1);
    }
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void put(struct connection *to, const char *bytes, size_t size) {
    to->got = 0;
    require(send(to->fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size, "sending");
}

static void ask(struct connection *to) {
    static const char incr[] = "*2\r\n$4\r\nINCR\r\n$7\r\ncounter\r\n";
    static const char get[] = "GET /page.txt HTTP/1.1\r\nHost: bench\r\nAccept-Encoding: gzip\r\n\r\n";
    if (protocol == REDIS) return put(to, incr, sizeof incr - 1);
    if (protocol == HTTP) return put(to, get, sizeof get - 1);
    char query[128] = "Q";
    query[4] = 5 + sprintf(query + 5, "SELECT abalance FROM pgbench_accounts WHERE aid = %d", 1 + rand() % ACCOUNTS);
    put(to, query, 1 + query[4]);
}

/* Reads what has come, and says whether the answer is whole. An answer that is an error ends the run. */
static int receive(struct connection *from) {
    ssize_t size = read(from->fd, from->answer + from->got, MAX_ANSWER - from->got);
    require(size > 0, "receiving");
    char *text = from->answer, *end = text + (from->got += size);
    *end = 0;
    if (protocol == REDIS) {
        require(*text == ':', "a command");
        return end[-1] == '\n';
    }
    if (protocol == POSTGRES) {
        require(*text == 'T' || *text == 'R', "a query");
        return from->got >= 6 && !memcmp(end - 6, "Z\0\0\0\5I", 6);
    }
    char *body = strstr(text, "\r\n\r\n"), *length = strstr(text, "Content-Length:");
    require(!body || (length && !strncmp(text, "HTTP/1.1 200", 12)), "a request");
    return body && end - (body + 4) >= atol(length + 15);
}

/* The connections take turns, so that every thread of a server with one for each has work. */
static void release(struct connection *each) { idle[(idle_first + idle_count++) % pool_size] = each; }

static void open_connection(struct connection *each, int port) {
    static const char login[] = "\0\0\0\46\0\3\0\0user\0bench\0database\0postgres\0";
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    each->fd = socket(AF_INET, SOCK_STREAM, 0);
    require(!connect(each->fd, (struct sockaddr *)&address, sizeof address), "connecting");
    setsockopt(each->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (protocol == POSTGRES)
        for (put(each, login, sizeof login); !receive(each);) {}
    require(!epoll_ctl(poller, EPOLL_CTL_ADD, each->fd, &(struct epoll_event){EPOLLIN, {each}}), "watching");
    release(each);
}

/* Turns each due time into a latency. */
static void play(int64_t *times_ns, size_t count, int64_t length_ns) {
    int64_t began_ns = now_ns();
    for (size_t sent = 0, answered = 0;;) {
        int64_t at_ns = now_ns() - began_ns;
        for (; sent < count && idle_count && times_ns[sent] <= at_ns; idle_count--) {
            struct connection *next = idle[idle_first++ % pool_size];
            next->request = sent++;
            ask(next);
        }
        if (answered == count && at_ns >= length_ns) return;
        require(at_ns < length_ns + PATIENCE_S * NS_PER_S, "waiting for the server");
        int64_t until_ns = sent < count && idle_count ? times_ns[sent] : answered < count ? at_ns + NS_PER_S : length_ns;
        int64_t wait_ns = until_ns - (now_ns() - began_ns);
        struct timespec wait = {wait_ns > 0 ? wait_ns / NS_PER_S : 0, wait_ns > 0 ? wait_ns % NS_PER_S : 0};
        struct epoll_event events[64];
        int ready = epoll_pwait2(poller, events, 64, &wait, NULL);
        require(ready >= 0 || errno == EINTR, "polling");
        for (int i = 0; i < ready; i++) {
            struct connection *from = events[i].data.ptr;
            if (!receive(from)) continue;
            times_ns[from->request] = now_ns() - began_ns - times_ns[from->request];
            answered++;
            release(from);
        }
    }
}

int main(int count, char **word) {
    require(count == 4, "reading the arguments");
    protocol = !strcmp(word[1], "redis") ? REDIS : !strcmp(word[1], "postgres") ? POSTGRES : HTTP;
    pool_size = atoi(word[3]);
    connections = calloc(pool_size, sizeof *connections);
    idle = calloc(pool_size, sizeof *idle);
    poller = epoll_create1(0);
    require(connections && idle, "allocation");
    for (size_t i = 0; i < pool_size; i++) open_connection(&connections[i], atoi(word[2]));
    for (int64_t head[2]; fread(head, sizeof head, 1, stdin) == 1;) {
        size_t requests = head[1];
        int64_t *times_ns = calloc(requests + 1, sizeof *times_ns);
        require(times_ns && fread(times_ns, sizeof *times_ns, requests, stdin) == requests, "reading the schedule");
        play(times_ns, requests, head[0]);
        fwrite(head, sizeof head, 1, stdout);
        fwrite(times_ns, sizeof *times_ns, requests, stdout);
        fflush(stdout);
        free(times_ns);
    }
    return 0;
}
