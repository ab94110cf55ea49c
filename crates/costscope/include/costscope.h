/* Cost centres by hand, for C and C++ programs that are profiled with costscope.
 *
 * There is nothing to link. Without the profiler, an annotation is a branch that is never taken.
 * -DCOSTSCOPE_OFF removes them all, and so does any target but x86-64 Linux with gcc or clang.
 *
 *   COSTSCOPE_SCOPE("name");                    The rest of the block is a cost centre.
 *   costscope_token t = COSTSCOPE_BEGIN("name");
 *   costscope_end(t);                           A cost centre within one call of one function.
 *
 *   costscope_stack s = costscope_current();    The caller's stack, for later and for any thread.
 *   COSTSCOPE_UNDER(s);                         The rest of the block is charged to s.
 *   costscope::defer(callable)                  C++: charges its calls to the caller's stack.
 *
 *   costscope_mark("text");                     A mark on the heap chart and in a trace.
 *   costscope_census();                         A census of the heap, under --heap or --retainers.
 *   costscope_pause(); costscope_resume();      For all threads of the process. See also --paused.
 *
 *   costscope_task t = COSTSCOPE_SPARK("name");  For `costscope tasks`: work that could run in parallel.
 *   COSTSCOPE_SPARK_WITH("name", priority, bytes)
 *   costscope_task_begin(t); ...; costscope_task_end(t);   Around that work, on any thread.
 *   COSTSCOPE_JOIN(t);                          Where its result is needed.
 *
 *   costscope_pool_added(start, bytes);         From now on, only the blocks in this memory are live.
 *   costscope_block_allocated(block, bytes);    To be in a census, it must be aligned to 8 bytes.
 *   costscope_block_freed(block);               Before it can be handed out again.
 *   costscope_pool_cleared(start, bytes);       Frees all blocks there, before a reset or a free.
 *
 * A name is a string literal, or __func__.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef COSTSCOPE_H
#define COSTSCOPE_H

#include <stddef.h>
#include <stdint.h>

/* Tokens, stacks and tasks are all 0 without the profiler. */
typedef uint64_t costscope_token;
typedef uint64_t costscope_stack;
typedef uint64_t costscope_task;

#if defined(COSTSCOPE_OFF) || !defined(__GNUC__) || !defined(__linux__) || !defined(__x86_64__) || \
    defined(__ILP32__)

#define COSTSCOPE_INLINE_ inline
#define COSTSCOPE_SCOPE(name) ((void)sizeof(name))
#define COSTSCOPE_BEGIN(name) ((costscope_token)(0 * sizeof(name)))
#define COSTSCOPE_UNDER(stack) ((void)(stack))
#define COSTSCOPE_MARKER_(operation, task, name, priority, bytes) \
    costscope_unused_((task) + (priority) + (bytes) + sizeof(name))
#define COSTSCOPE_CALL_(call) ((void)0)
#define COSTSCOPE_FUNCTION_ static inline

COSTSCOPE_FUNCTION_ int costscope_is_profiled(void) { return 0; }
COSTSCOPE_FUNCTION_ costscope_stack costscope_current(void) { return 0; }
COSTSCOPE_FUNCTION_ costscope_task costscope_unused_(uint64_t sum) { return 0 * sum; }

#else

/* The interface to the profiler. Programs that are built with it keep working, so a new version only
 * adds to the end of the table. What follows, up to the macros, is not for direct use. */

/* A string that ends at its length or at a NUL, whichever comes first. */
struct costscope_text_ {
    const char *start;
    size_t len;
};

/* An annotation. With neither label nor find_label, it stands for uncounted work. */
struct costscope_site_ {
    uint32_t key; /* The cost centre's key: 0 until the profiler sets it. */
    uint32_t line;
    struct costscope_text_ label, module, file;
    struct costscope_text_ (*find_label)(void);
};

struct costscope_marker_ {
    struct costscope_text_ label, file;
    uint32_t line, priority;
    uint64_t data_bytes;
};

struct costscope_table_ {
    costscope_token (*enter)(struct costscope_site_ *);
    void (*leave)(costscope_token);
    /* Gives the caller's stack. With an annotation, counts an entry of it and puts it on top. */
    costscope_stack (*defer)(struct costscope_site_ *);
    /* Opens a scope under a stack. Flags: 1 if the work runs for the first time, 2 if it outlives
     * the calling function, 4 if a trace is to leave it out. */
    costscope_token (*resume)(costscope_stack, uint64_t flags);
    /* As leave, for work that is to be resumed. */
    void (*suspend)(costscope_token);
    void (*mark)(struct costscope_text_);
    void (*census)(void);
    void (*set_paused)(uint32_t);
    /* allocate and reallocate pass their first three arguments to the fourth, an allocator. */
    void *(*allocate)(size_t size, size_t, void *, void *(*)(size_t, size_t, void *));
    void *(*reallocate)(void *block, size_t size, void *, void *(*)(void *, size_t, void *));
    void (*block_allocated)(void *, size_t);
    void (*block_freed)(void *);
    void (*pool_added)(void *, size_t);
    void (*pool_cleared)(void *, size_t);
    /* Three operations give a new key: 0 a spark's, in the group with this key or none; 1 a group's;
     * 2 one that stands for the current task. 3 enters a task, or a pool's own waiting for 0; 4 leaves it;
     * 5 leaves it for good; 6 joins a task or group. With an address, 7 has locked and 8 unlocks. */
    uint64_t (*task)(uint32_t operation, uint64_t key, const struct costscope_marker_ *);
};

/* A profiler that has this version fills the table in, before any code of the file runs. */
struct costscope_socket_ {
    char magic[8];
    uint64_t version;
    const struct costscope_table_ *volatile table;
};

extern struct costscope_socket_ costscope_socket_1_ __attribute__((visibility("hidden")));
__attribute__((weak, used, section("costscope_sockets"))) struct costscope_socket_
    costscope_socket_1_ = {{'c', 's', 'c', 'o', 'p', 'e', ':', '1'}, 1, NULL};

/* The profiler must see the annotated function as its caller, whatever the compiler's options. */
#define COSTSCOPE_INLINE_ __inline__ __attribute__((always_inline, no_instrument_function))
#define COSTSCOPE_FUNCTION_ static COSTSCOPE_INLINE_ __attribute__((unused))
#define COSTSCOPE_OR_ELSE_(call, otherwise) \
    (costscope_is_profiled() ? costscope_socket_1_.table->call : otherwise)
#define COSTSCOPE_CALL_(call) (costscope_is_profiled() ? (void)costscope_socket_1_.table->call : (void)0)

COSTSCOPE_FUNCTION_ int costscope_is_profiled(void) {
    return __builtin_expect(costscope_socket_1_.table != NULL, 0) != 0;
}

COSTSCOPE_FUNCTION_ costscope_stack costscope_current(void) {
    return COSTSCOPE_OR_ELSE_(defer(NULL), 0);
}

/* Ends a guard's scope. gcc lets C jump past a guard, whose token is then any number. */
COSTSCOPE_FUNCTION_ void costscope_end_at_(const costscope_token *token) {
    if (costscope_is_profiled() && *token >> 63) costscope_socket_1_.table->leave(*token);
}

#ifdef __cplusplus
/* Refuses a name that is only known at run time, as C does. */
#define COSTSCOPE_NAME_(name) constexpr const char *costscope_name_ = name;
#define COSTSCOPE_NAMED_(name) costscope_name_
#else
#define COSTSCOPE_NAME_(name)
#define COSTSCOPE_NAMED_(name) name
#endif

#define COSTSCOPE_PASTE_(a, b) a##b
#define COSTSCOPE_GUARD_(number) \
    __attribute__((cleanup(costscope_end_at_), unused)) const costscope_token COSTSCOPE_PASTE_( \
        costscope_scope_, number)

#define COSTSCOPE_BEGIN(name) \
    __extension__({ \
        COSTSCOPE_NAME_(name) \
        static struct costscope_site_ costscope_here_ = { \
            0, __LINE__, {COSTSCOPE_NAMED_(name), SIZE_MAX}, {"", 0}, {__FILE__, SIZE_MAX}, NULL}; \
        COSTSCOPE_OR_ELSE_(enter(&costscope_here_), 0); \
    })
#define COSTSCOPE_SCOPE(name) COSTSCOPE_GUARD_(__COUNTER__) = COSTSCOPE_BEGIN(name)
#define COSTSCOPE_UNDER(stack) COSTSCOPE_GUARD_(__COUNTER__) = costscope_resume_(stack)

COSTSCOPE_FUNCTION_ costscope_token costscope_resume_(costscope_stack stack) {
    return COSTSCOPE_OR_ELSE_(resume(stack, 1), 0);
}

COSTSCOPE_FUNCTION_ struct costscope_text_ costscope_text_of_(const char *start) {
    struct costscope_text_ text;
    text.start = start;
    text.len = SIZE_MAX;
    return text;
}

#define COSTSCOPE_MARKER_(operation, task, name, priority, bytes) \
    costscope_marker_at_(operation, task, name, __FILE__, __LINE__, priority, bytes)

COSTSCOPE_FUNCTION_ costscope_task costscope_marker_at_(uint32_t operation, costscope_task key,
                                                        const char *label, const char *file, uint32_t line,
                                                        uint32_t priority, uint64_t data_bytes) {
    struct costscope_marker_ marker;
    marker.label = costscope_text_of_(label);
    marker.file = costscope_text_of_(file);
    marker.line = line;
    marker.priority = priority;
    marker.data_bytes = data_bytes;
    return COSTSCOPE_OR_ELSE_(task(operation, key, &marker), 0);
}

#endif

#define COSTSCOPE_SPARK(name) COSTSCOPE_SPARK_WITH(name, 0, 0)
#define COSTSCOPE_SPARK_WITH(name, priority, bytes) COSTSCOPE_MARKER_(0, 0, name, priority, bytes)
#define COSTSCOPE_JOIN(task) ((void)COSTSCOPE_MARKER_(6, task, "join", 0, 0))

COSTSCOPE_FUNCTION_ void costscope_task_begin(costscope_task key) {
    if (key != 0) COSTSCOPE_CALL_(task(3, key, NULL));
}

COSTSCOPE_FUNCTION_ void costscope_task_end(costscope_task key) {
    if (key != 0) COSTSCOPE_CALL_(task(5, key, NULL));
}

COSTSCOPE_FUNCTION_ void costscope_end(costscope_token token) {
    if (token != 0) COSTSCOPE_CALL_(leave(token));
}

COSTSCOPE_FUNCTION_ void costscope_mark(const char *text) {
    (void)text;
    COSTSCOPE_CALL_(mark(costscope_text_of_(text)));
}

COSTSCOPE_FUNCTION_ void costscope_census(void) { COSTSCOPE_CALL_(census()); }
COSTSCOPE_FUNCTION_ void costscope_pause(void) { COSTSCOPE_CALL_(set_paused(1)); }
COSTSCOPE_FUNCTION_ void costscope_resume(void) { COSTSCOPE_CALL_(set_paused(0)); }

/* The pool functions take `void *`: for `const void *`, gcc would warn that the memory is read
 * before it is written. */
COSTSCOPE_FUNCTION_ void costscope_pool_added(void *start, size_t bytes) {
    (void)start, (void)bytes;
    COSTSCOPE_CALL_(pool_added(start, bytes));
}

COSTSCOPE_FUNCTION_ void costscope_block_allocated(void *block, size_t bytes) {
    (void)block, (void)bytes;
    COSTSCOPE_CALL_(block_allocated(block, bytes));
}

COSTSCOPE_FUNCTION_ void costscope_block_freed(void *block) {
    (void)block;
    COSTSCOPE_CALL_(block_freed(block));
}

COSTSCOPE_FUNCTION_ void costscope_pool_cleared(void *start, size_t bytes) {
    (void)start, (void)bytes;
    COSTSCOPE_CALL_(pool_cleared(start, bytes));
}

#ifdef __cplusplus
#include <type_traits>
#include <utility>

namespace costscope {

template <class Work> struct Deferred {
    costscope_stack stack;
    Work work;

    template <class... Arguments>
    COSTSCOPE_INLINE_ auto operator()(Arguments &&...arguments)
        -> decltype(std::declval<Work &>()(std::declval<Arguments>()...)) {
        COSTSCOPE_UNDER(stack);
        return work(static_cast<Arguments &&>(arguments)...);
    }

    template <class... Arguments, class Fixed = const Work>
    COSTSCOPE_INLINE_ auto operator()(Arguments &&...arguments) const
        -> decltype(std::declval<Fixed &>()(std::declval<Arguments>()...)) {
        COSTSCOPE_UNDER(stack);
        return work(static_cast<Arguments &&>(arguments)...);
    }
};

/* Charges each call of `work` to the caller's stack, on whichever thread it runs. */
template <class Work>
COSTSCOPE_INLINE_ Deferred<typename std::decay<Work>::type> defer(Work &&work) {
    return {costscope_current(), static_cast<Work &&>(work)};
}

} /* namespace costscope */
#endif

#endif
