#include "common.h"

static char from[1 << 22], to[1 << 22];

FN void spins(void) { spin(); }
FN void copies(void) { FOR_CPU_SECONDS(0.2) memcpy(to, from, sizeof to - sink), kept = to; }
FN void sleeps(void) { usleep(200000); }
FN void sleeps_and_spins(void) { sleeps(), spin(); }
FN void only_calls(void) { FOR_CPU_SECONDS(0.3) TIMES(100000) leaf(); }

// A fork of this much memory takes milliseconds.
FN void spins_on_a_heap(void) {
    TIMES(2000) kept = memset(malloc(65000), 1, 65000);
    TIMES(5) spin();
}

FN void cold(void) { kept = malloc(10); }
FN void hot_and_cold(void) {
    long calls = 0;
    TIMES(50) {
        for (double end = cpu_seconds() + 0.02; cpu_seconds() < end; calls += 100000) {
            TIMES(100000) leaf();
        }
        cold();
    }
    printf("%ld\n", calls);
}

int main(int argc, char **argv) {
    SCENARIO(spins);
    SCENARIO(copies);
    SCENARIO(sleeps_and_spins);
    SCENARIO(only_calls);
    SCENARIO(spins_on_a_heap);
    SCENARIO(hot_and_cold);
    return 2;
}
