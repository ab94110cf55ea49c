// OpenMP's constructs, each with a result that shows whether its data arrived whole.
#include <omp.h>
#include <stdio.h>

static long scan(void) {
    long sum = 0, sums[100];
#pragma omp parallel for reduction(inscan, + : sum)
    for (int i = 0; i < 100; i++) {
        sum += i;
#pragma omp scan inclusive(sum)
        sums[i] = sum;
    }
    return sums[99] + sums[9];
}

static long detached(int len) {
    long sum = 0, sized[len];
    omp_event_handle_t first, second;
    sized[len - 1] = 5;
#pragma omp parallel
#pragma omp single
    {
#pragma omp task detach(first) shared(sum) depend(out : sum)
        sum += 7, omp_fulfill_event(first);
#pragma omp task detach(second) shared(sum) firstprivate(sized) depend(inout : sum)
        sum *= sized[len - 1], omp_fulfill_event(second);
#pragma omp taskwait depend(in : sum)
    }
    return sum;
}

#define PRIVATE(name, len, alignment) \
    static long name(void) { \
        struct { _Alignas(alignment) int items[len]; } data = {{[len - 1] = 3}}; \
        long sum = 0, last = 0; \
        _Pragma("omp parallel") _Pragma("omp single") { \
            _Pragma("omp taskloop firstprivate(data) reduction(+ : sum) lastprivate(last) grainsize(7)") \
            for (int i = 0; i < 100; i++) sum += i * data.items[len - 1] + (long)&data % alignment, last = i; \
            _Pragma("omp task firstprivate(data) shared(sum) if (0)") \
            sum += data.items[len - 1]++; \
        } \
        return sum + last + data.items[len - 1]; \
    }
PRIVATE(small, 2, 4) PRIVATE(large, 500, 8) PRIVATE(huge, 5000, 8) PRIVATE(aligned, 2, 256)

static long reductions(void) {
    long sum = 0;
#pragma omp parallel reduction(task, + : sum)
#pragma omp sections
    {
#pragma omp task in_reduction(+ : sum)
        sum += 2;
#pragma omp section
#pragma omp taskloop in_reduction(+ : sum) nogroup
        for (unsigned long long i = 0; i < 10; i++) sum += i;
    }
    return sum;
}

static long loops(int len) {
    long sum = 0, order = 0;
    omp_lock_t lock;
    omp_init_lock(&lock);
#pragma omp parallel for schedule(guided) reduction(+ : sum)
    for (int i = 0; i < 1000; i++) sum += i;
#pragma omp parallel
    {
#pragma omp for schedule(runtime)
        for (unsigned long long i = 0; i < len; i++) omp_set_lock(&lock), sum += i, omp_unset_lock(&lock);
#pragma omp for ordered schedule(dynamic)
        for (int i = 0; i < 9; i++)
#pragma omp ordered
            order = 10 * order + i;
    }
    return sum + order;
}

int main(void) {
    omp_sched_t kind;
    int chunk;
    omp_get_schedule(&kind, &chunk);
    printf("%d %d %ld %ld %ld %ld\n", kind, chunk, scan(), detached(9), reductions(), loops(50));
    printf("%ld %ld %ld %ld\n", small(), large(), huge(), aligned());
}
