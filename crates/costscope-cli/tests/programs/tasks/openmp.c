#include "burn.h"
#include <omp.h>

FN void static_loop(void) {
    burn(60);
#pragma omp parallel for
    TIMES(64) burn(10);
}

FN void dynamic_loop(void) {
    burn(60);
#pragma omp parallel for schedule(dynamic)
    TIMES(640) burn(turn < 320 ? 1.5 : 0.5);
}

// The waiting threads keep waking, which makes a burn end late. So each section makes up for the last.
FN void critical(void) {
    static double owed;
#pragma omp parallel for
    TIMES(320) {
        burn(1.6);
#pragma omp critical
        {
            double start = cpu_seconds();
            burn(owed += 0.4);
            owed -= 1000 * (cpu_seconds() - start);
        }
    }
}

FN void barriers(void) {
#pragma omp parallel
    TIMES(48) {
        burn(turn % 16 == omp_get_thread_num() ? 2 : 0.5);
#pragma omp barrier
    }
}

FN void tree(int depth) {
    if (depth == 0) return burn(2.5);
#pragma omp task
    tree(depth - 1);
#pragma omp task
    tree(depth - 1);
#pragma omp taskwait
}

FN void tasks(void) {
#pragma omp parallel
#pragma omp single
    tree(8), burn(60);
}

FN void groups(void) {
#pragma omp parallel
#pragma omp single
    {
#pragma omp taskloop grainsize(1)
        TIMES(256) burn(2.5);
#pragma omp task if (0)
        burn(30);
        burn(30);
    }
}

// Four chains, between a task that all of them read and one that reads them all.
FN void dependences(void) {
    static int input, chains[4];
#pragma omp parallel
#pragma omp single
    {
#pragma omp task depend(out : input)
        burn(20);
        TIMES(80) {
#pragma omp task depend(in : input) depend(inout : chains[turn % 4])
            burn(5);
        }
#pragma omp task depend(out : input)
        burn(20);
    }
}

int main(int argc, char **argv) {
    SCENARIO(static_loop);
    SCENARIO(dynamic_loop);
    SCENARIO(critical);
    SCENARIO(barriers);
    SCENARIO(tasks);
    SCENARIO(groups);
    SCENARIO(dependences);
    return 99;
}
