// Heaps, threads and libraries that change under a census. Only `leak` ever loses a block.
#include "rounds.h"
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

FN void leak(void) { TIMES(100) kept = calloc(1, 1000); }

// The only pointer to each payload lies in a block that `realloc` keeps moving.
FN void *payload(void) { return calloc(1, 100); }
WORKER(hammer) {
    void **slots[16];
    unsigned long state = (unsigned long)&state;
    TIMES(16) slots[turn] = malloc(8), *slots[turn] = payload();
    ROUNDS {
        void ***slot = &slots[next_random(&state) % 16];
        *slot = realloc(*slot, 8 + next_random(&state) % (state & 0x700 ? 2000 : 300000));
        free(**slot), **slot = payload();
        // A thread that is nearly always inside `realloc` leaves the roots incomplete.
        TIMES(300) leaf();
    }
    TIMES(16) free(*slots[turn]), free(slots[turn]);
    return NULL;
}
FN void hammers(void) {
    leak();
    TIMES(3) start(hammer);
    until_input_ends(), join_all();
}

WORKER(survivor) {
    void *volatile own = payload();
    pthread_join((pthread_t)argument, NULL);
    leak(), until_input_ends(), say("first_thread_ends done");
    exit(own == NULL);
}
FN void first_thread_ends(void) { start_thread(survivor, (void *)pthread_self()), pthread_exit(NULL); }

WORKER(short_lived) { return free(argument), payload(); }
WORKER(starts_threads) {
    ROUNDS {
        void *result;
        pthread_join(start_thread(short_lived, payload()), &result), free(result);
    }
    return NULL;
}
FN void threads(void) { leak(), start(starts_threads), start(starts_threads), until_input_ends(), join_all(); }

WORKER(starts_processes) {
    int round = 0;
    ROUNDS {
        pid_t child = fork();
        if (!child) {
            kept = payload(), usleep(round % 7 * 1000);
            if (round % 3 == 0) execlp("true", "true", NULL);
            round % 3 == 1 ? exit(0) : _exit(0);
        }
        reap(child), round++;
    }
    return NULL;
}
FN void processes(void) { start(starts_processes), until_input_ends(), join_all(); }

WORKER(loads) {
    ROUNDS {
        void *library = dlopen("./libcache.so", RTLD_NOW);
        CHECK(library);
        void (*fill)(void) = dlsym(library, "fill"), (*clear)(void) = dlsym(library, "clear");
        fill(), usleep(2000), clear(), dlclose(library);
    }
    return NULL;
}
FN void libraries(void) { leak(), start(loads), until_input_ends(), join_all(); }

// The text is in no file, and passes through the heap, a stack and a static.
char *password, copy[64];
FN void keeps_a_secret(void) {
    char local[64];
    CHECK(fgets(local, sizeof local, stdin));
    password = strdup(local), strcpy(copy, local);
    TIMES(100) kept = strdup(local);
    until_input_ends();
}

FN void leaks(void) { leak(), until_input_ends(); }

// Runs a command that may not call `ptrace`.
FN void without_ptrace(char **command) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}));
    execvp(command[0], command);
}

int main(int argc, char **argv) {
    if (argc > 2 && !strcmp(argv[1], "without_ptrace")) without_ptrace(argv + 2);
    SCENARIO(hammers);
    SCENARIO(first_thread_ends);
    SCENARIO(threads);
    SCENARIO(processes);
    SCENARIO(libraries);
    SCENARIO(keeps_a_secret);
    SCENARIO(leaks);
    return 2;
}
