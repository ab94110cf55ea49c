// `stress SEED STEPS`: threads take random steps that get in each other's way. It prints how often it
// entered some functions, in all of its processes, which depends only on the arguments. The file
// `entries` has the same counts at any moment, and then the program's id.
#include "common.h"
#include "random.h"
#include <dlfcn.h>
#include <poll.h>
#include <setjmp.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { WORKERS = 4, SLOTS = 64, STACK_LEN = 1 << 17 };

static struct { atomic_long counted, handled, library_work, allocate, pid; } *entries;
static atomic_long signals_sent;
static pthread_t workers[WORKERS];
static pthread_barrier_t all_workers;
static _Atomic(char *) slots[SLOTS];
// glibc's loader does not survive a fork in the middle of dlopen.
static pthread_rwlock_t loading = PTHREAD_RWLOCK_INITIALIZER;
static char *program;
static int steps;

FN void counted(void) { entries->counted++; }
FN void handled(int signal) { entries->handled++, counted(); }

FN void descend(int depth, sigjmp_buf *landing) {
    counted();
    if (depth > 0) descend(depth - 1, landing);
    else if (landing) siglongjmp(*landing, 1);
}

FN void jump(int depth) {
    sigjmp_buf landing;
    if (!sigsetjmp(landing, 1)) descend(depth, &landing);
}

FN char *allocate(char *old, size_t len) { return entries->allocate++, realloc(old, len); }

// Blocks pass from thread to thread.
FN void trade(uint64_t *random) {
    char *block = atomic_exchange(&slots[next(random) % SLOTS], NULL);
    CHECK(!block || !strcmp(block, "intact"));
    block = strcpy(allocate(block, 8 + next(random) % (8 << next(random) % 16)), "intact");
    free(atomic_exchange(&slots[next(random) % SLOTS], block));
}

FN void *compute(void *seed) {
    uint64_t random = (uint64_t)seed;
    TIMES(next(&random) % 200) descend(next(&random) % 40, NULL), trade(&random);
    return NULL;
}

FN void load(const char *path) {
    pthread_rwlock_rdlock(&loading);
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    ((void (*)(void))dlsym(library, "library_work"))(), entries->library_work++;
    CHECK(dlclose(library) == 0);
    pthread_rwlock_unlock(&loading);
}

FN void fork_child(uint64_t seed) {
    pthread_rwlock_wrlock(&loading);
    pid_t child = fork();
    if (child == 0) {
        loading = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
        raise(SIGRTMIN), load("./libfirst.so");
        pthread_join(start_thread(compute, (void *)seed), NULL);
        if (seed % 3 == 0) execl(program, program, NULL);
        seed % 3 == 1 ? exit(0) : _exit(0);
    }
    pthread_rwlock_unlock(&loading);
    signals_sent++, reap(child);
}

FN void spawn_child(void) {
    pid_t child;
    CHECK(posix_spawn(&child, program, NULL, NULL, (char *[]){program, NULL}, NULL) == 0);
    reap(child);
}

FN void in_fiber(void) { compute((void *)7); }
FN void run_fiber(void) {
    ucontext_t back, fiber;
    getcontext(&fiber);
    fiber.uc_link = &back, fiber.uc_stack.ss_size = STACK_LEN;
    fiber.uc_stack.ss_sp = mmap(NULL, STACK_LEN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    makecontext(&fiber, in_fiber, 0), swapcontext(&back, &fiber);
    munmap(fiber.uc_stack.ss_sp, STACK_LEN);
}

// With the program's own signals blocked, only a profiler could cut these short.
FN void wait_undisturbed(void) {
    sigset_t all, before;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, &before);
    CHECK((poll(NULL, 0, 1) == 0 && usleep(500) == 0) || getenv("WAITS_MAY_FAIL"));
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

FN void step(uint64_t *random) {
    uint64_t kind = next(random) % 20, any = next(random);
    if (kind < 5) compute((void *)any);
    else if (kind < 10) TIMES(5) signals_sent++, CHECK(!pthread_kill(workers[any % WORKERS], SIGRTMIN + turn % 2));
    else if (kind < 12) jump(any % 300);
    else if (kind < 14) load(any % 2 ? "./libfirst.so" : "./libsecond.so");
    else if (kind < 16) pthread_join(start_thread(compute, (void *)any), NULL);
    else if (kind < 17) wait_undisturbed();
    else if (kind < 18) run_fiber();
    else if (kind < 19) fork_child(any);
    else if (any % 2) spawn_child();
}

FN void *work(void *seed) {
    static __thread char signal_stack[STACK_LEN / 2];
    uint64_t random = (uint64_t)seed;
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    pthread_barrier_wait(&all_workers);
    TIMES(steps) step(&random);
    pthread_barrier_wait(&all_workers);
    while (entries->handled < signals_sent) usleep(1000);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc < 3) return 0;
    uint64_t random = strtoull(argv[1], NULL, 10);
    program = argv[0], steps = atoi(argv[2]);
    int file = open("entries", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(ftruncate(file, sizeof *entries) == 0);
    entries = mmap(NULL, sizeof *entries, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    entries->pid = getpid();
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = handled, .sa_flags = SA_RESTART}, NULL);
    sigaction(SIGRTMIN + 1, &(struct sigaction){.sa_handler = handled, .sa_flags = SA_RESTART | SA_ONSTACK}, NULL);
    pthread_barrier_init(&all_workers, NULL, WORKERS + 1);
    TIMES(WORKERS) workers[turn] = start_thread(work, (void *)next(&random));
    say("started");
    TIMES(2) pthread_barrier_wait(&all_workers);
    TIMES(WORKERS) pthread_join(workers[turn], NULL);
    wait_for_end_of_input();
    printf("counted %ld\nhandled %ld\n", entries->counted, entries->handled);
    printf("library_work %ld\nallocate %ld\n", entries->library_work, entries->allocate);
}
