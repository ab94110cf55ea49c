// Each scenario checks for a way in which a program could notice a snapshot.
#include "rounds.h"
#include <dirent.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>

// Many censuses fall into one wait, so a timeout that starts afresh at each never ends.
enum { MS = 300 };
#define SPAN (&(struct timespec){0, MS * 1000000})

INLINE double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}
INLINE struct timespec *deadline(struct timespec *at) {
    clock_gettime(CLOCK_REALTIME, at);
    long ns = at->tv_nsec + MS * 1000000;
    at->tv_sec += ns / 1000000000, at->tv_nsec = ns % 1000000000;
    return at;
}
INLINE sigset_t only(int signal) {
    sigset_t set;
    return sigemptyset(&set), sigaddset(&set, signal), set;
}

static int idle_epoll, quiet[2], silent[2];
static sigset_t never_sent;
static __thread struct epoll_event event;
static __thread struct timespec at;
static __thread char byte;

// Socket timeouts are counted in the kernel's ticks, of at most 10 ms.
#define TIMES_OUT(name, condition)                    \
    WORKER(name) {                                    \
        ROUNDS {                                      \
            double start = now_ms();                  \
            CHECK(condition);                         \
            CHECK(now_ms() - start >= MS - 10);       \
        }                                             \
        return NULL;                                  \
    }
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t semaphore;
INLINE int condition_times_out(void) {
    pthread_mutex_lock(&lock);
    int error = pthread_cond_timedwait(&condition, &lock, deadline(&at));
    return pthread_mutex_unlock(&lock), error == ETIMEDOUT;
}
TIMES_OUT(in_epoll_wait, epoll_wait(idle_epoll, &event, 1, MS) == 0)
TIMES_OUT(in_epoll_pwait, epoll_pwait(idle_epoll, &event, 1, MS, &never_sent) == 0)
TIMES_OUT(in_poll, poll(NULL, 0, MS) == 0)
TIMES_OUT(in_ppoll, ppoll(NULL, 0, SPAN, NULL) == 0)
TIMES_OUT(in_select, select(0, NULL, NULL, NULL, &(struct timeval){0, MS * 1000}) == 0)
TIMES_OUT(in_nanosleep, nanosleep(SPAN, NULL) == 0)
TIMES_OUT(in_condition, condition_times_out())
TIMES_OUT(in_semaphore, sem_timedwait(&semaphore, deadline(&at)) && errno == ETIMEDOUT)
TIMES_OUT(in_raw_epoll, syscall(SYS_epoll_wait, idle_epoll, &event, 1, MS) == 0)
TIMES_OUT(in_sigtimedwait, sigtimedwait(&never_sent, NULL, SPAN) < 0 && errno == EAGAIN)
TIMES_OUT(in_timed_read, read(silent[0], &byte, 1) < 0 && errno == EAGAIN)

INLINE void prepare_waits(void) {
    idle_epoll = epoll_create1(0), never_sent = only(SIGUSR2), sem_init(&semaphore, 0, 0);
    sigprocmask(SIG_BLOCK, &never_sent, NULL);
    socketpair(AF_UNIX, SOCK_STREAM, 0, silent);
    struct timeval span = {0, MS * 1000};
    CHECK(!setsockopt(silent[0], SOL_SOCKET, SO_RCVTIMEO, &span, sizeof span));
}
FN void restartable_waits(void) {
    prepare_waits();
    start(in_epoll_wait), start(in_epoll_pwait), start(in_poll), start(in_ppoll), start(in_select);
    start(in_nanosleep), start(in_condition), start(in_semaphore);
    until_input_ends(), join_all();
}
FN void fragile_waits(void) {
    prepare_waits();
    start(in_raw_epoll), start(in_sigtimedwait), start(in_timed_read);
    until_input_ends(), join_all();
}

#define WAKES(name, condition) WORKER(name) { return CHECK(condition), CHECK(is_over), NULL; }
WAKES(endless_epoll, epoll_wait(idle_epoll, &event, 1, -1) == 1)
WAKES(endless_raw_epoll, syscall(SYS_epoll_wait, idle_epoll, &event, 1, -1) == 1)
WAKES(endless_poll, poll(&(struct pollfd){quiet[0], POLLIN}, 1, -1) == 1)
WAKES(endless_read, read(quiet[0], &byte, 1) == 0)
WAKES(endless_sigwait, sigwaitinfo(&never_sent, NULL) == SIGUSR2)
WAKES(endless_semaphore, sem_wait(&semaphore) == 0)
FN void endless_waits(void) {
    prepare_waits(), socketpair(AF_UNIX, SOCK_STREAM, 0, quiet);
    epoll_ctl(idle_epoll, EPOLL_CTL_ADD, quiet[0], &(struct epoll_event){EPOLLIN});
    start(endless_epoll), start(endless_raw_epoll), start(endless_poll), start(endless_read);
    start(endless_sigwait), start(endless_semaphore);
    until_input_ends();
    close(quiet[1]), kill(getpid(), SIGUSR2), sem_post(&semaphore), join_all();
}

WORKER(sleeper) {
    FOR_CPU_SECONDS(0.001) {}
    return endless_poll(argument);
}
// Each stop costs a sleeping thread a little CPU time, so sooner or later it gets a tick.
FN void many_sleepers(void) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, quiet);
    TIMES(60) start(sleeper);
    until_input_ends(), close(quiet[1]), join_all();
}

// Calls that begin and end all the time, so that a census meets them on their way in and out.
#define BRIEFLY(name, condition)                            \
    WORKER(name) {                                          \
        ROUNDS {                                            \
            TIMES(5000) leaf();                             \
            CHECK(condition);                               \
        }                                                   \
        return NULL;                                        \
    }
BRIEFLY(brief_epoll, epoll_wait(idle_epoll, &event, 1, 1) == 0)
BRIEFLY(brief_raw_epoll, syscall(SYS_epoll_wait, idle_epoll, &event, 1, 1) == 0)
BRIEFLY(brief_sigtimedwait, sigtimedwait(&never_sent, NULL, &(struct timespec){0, 50000}) < 0 && errno == EAGAIN)
BRIEFLY(brief_sleep, usleep(50) == 0)
FN void brief_waits(void) {
    prepare_waits();
    start(brief_epoll), start(brief_raw_epoll), start(brief_sigtimedwait), start(brief_sleep);
    until_input_ends(), join_all();
}

static char bulk[1 << 20];
static int full[2], busy[2], stream[2];
WORKER(fills) { return CHECK(write(full[1], bulk, sizeof bulk) == sizeof bulk), close(full[1]), NULL; }
WORKER(floods) {
    ROUNDS CHECK(write(busy[1], bulk, sizeof bulk) == sizeof bulk);
    return close(busy[1]), NULL;
}
INLINE void drain(int from) {
    char part[4096];
    for (long len; (len = read(from, part, sizeof part));) CHECK(len > 0);
}
WORKER(drains) { return drain(busy[0]), NULL; }
WORKER(sends) {
    ROUNDS CHECK(send(stream[1], bulk, sizeof bulk, 0) == sizeof bulk);
    return close(stream[1]), NULL;
}
WORKER(receives) {
    static char all[sizeof bulk];
    for (long len; (len = recv(stream[0], all, sizeof all, MSG_WAITALL));) CHECK(len == sizeof all);
    return NULL;
}
FN void full_pipe(void) { CHECK(!pipe(full)), start(fills), until_input_ends(), drain(full[0]), join_all(); }
FN void busy_pipe(void) { CHECK(!pipe(busy)), start(floods), start(drains), until_input_ends(), join_all(); }
FN void busy_socket(void) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, stream);
    start(sends), start(receives), until_input_ends(), join_all();
}

INLINE int entries_of(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
    return closedir(folder), count;
}
FN void unexpected(int signal) { CHECK(!"a signal came"); }
FN void alone(void) {
    signal(SIGCHLD, unexpected), signal(SIGCONT, unexpected), signal(SIGTRAP, unexpected);
    printf("ready\n%d descriptors\n", entries_of("/proc/self/fd")), fflush(stdout);
    int descriptors = entries_of("/proc/self/fd");
    do {
        CHECK(waitpid(-1, NULL, __WALL | WNOHANG) < 0 && errno == ECHILD);
        CHECK(entries_of("/proc/self/task") == 1 && entries_of("/proc/self/fd") == descriptors);
        // Not every kernel has this file.
        int children = open("/proc/thread-self/children", O_RDONLY);
        if (children >= 0) CHECK(read(children, &byte, 1) == 0), close(children);
    } while (!input_has_ended());
}

// A child has the pipe before its keeper starts. Nothing but the child may hold it open.
FN void end_of_file(void) {
    say("ready");
    do {
        int ends[2];
        CHECK(!pipe2(ends, O_NONBLOCK));
        pid_t child = fork();
        if (!child) {
            leaf(), kept = malloc(1), usleep(20000), close(ends[1]);
            raise(SIGSTOP), _exit(0);
        }
        int status;
        close(ends[1]);
        CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        CHECK(read(ends[0], &byte, 1) == 0);
        // It stays stopped through censuses, and its parent hears no more of it.
        usleep(30000);
        CHECK(waitpid(child, &status, WUNTRACED | WCONTINUED | WNOHANG) == 0);
        close(ends[0]), kill(child, SIGCONT), reap(child);
    } while (!input_has_ended());
}

// Real-time signals queue, so each must arrive once, in order and with its value.
static atomic_int received;
FN void counted(int signal, siginfo_t *info, void *context) {
    CHECK(info->si_code == SI_QUEUE && info->si_value.sival_int == received++);
}
static atomic_int all_sent;
WORKER(is_signalled) {
    while (!all_sent) epoll_wait(idle_epoll, &event, 1, 1), leaf();
    return NULL;
}
WORKER(sends_signals) {
    int sent = 0;
    ROUNDS {
        TIMES(20) CHECK(!pthread_sigqueue(workers[0], SIGRTMIN, (union sigval){sent++}));
        while (received < sent) usleep(50);
    }
    return CHECK(received == sent), all_sent = 1, NULL;
}
FN void queued_signals(void) {
    prepare_waits();
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = counted, .sa_flags = SA_SIGINFO}, NULL);
    start(is_signalled), start(sends_signals), until_input_ends(), join_all();
}

int main(int argc, char **argv) {
    SCENARIO(restartable_waits);
    SCENARIO(fragile_waits);
    SCENARIO(endless_waits);
    SCENARIO(many_sleepers);
    SCENARIO(brief_waits);
    SCENARIO(full_pipe);
    SCENARIO(busy_pipe);
    SCENARIO(busy_socket);
    SCENARIO(alone);
    SCENARIO(end_of_file);
    SCENARIO(queued_signals);
    return 2;
}
