// The data of each section of the page, as the Rust in `../src` writes it.

/** @typedef {number[]} Rising The steps from each value to the next. */
/** @typedef {[number, number]} Range */

/**
 * @typedef {object} Overview
 * @property {string} program
 * @property {string} file The file's name, quoted for a shell.
 * @property {[file: string, command: string] | null} old The old file of a diff, and its command.
 * @property {string} command
 * @property {string} options
 * @property {number} start_unix_ms
 * @property {number} elapsed_ms
 * @property {string | null} ending
 * @property {number} processes
 * @property {number} threads
 * @property {boolean} is_rounded Whether time and bytes come from rounded percentages.
 * @property {string | null} backtraces The stacks of an inspection's threads. Any other file has none.
 * @property {Caveat[]} caveats
 * @property {string} version
 */

/**
 * @typedef {object} Caveat
 * @property {string[]} measures The measures whose figures the caveat bears on.
 * @property {string} text
 * @property {boolean} is_gap Whether part of the run is missing.
 */

/**
 * @typedef {object} Centre
 * @property {string} label
 * @property {string} module
 * @property {[file: number, line: number]} [source]
 * @property {"counted" | "inlined" | "uncounted" | "built-in"} kind
 * @property {boolean} [own] Whether it is the user's own code.
 * @property {string} [span] GHC's text for its position.
 * @property {boolean} [throttled]
 * @property {string[]} [folded]
 */

/**
 * @typedef {object} Wait The waits of one function for one reason.
 * @property {string | null} function None for the wait for a core, which any code can have.
 * @property {string} reason
 * @property {number} us
 * @property {[label: string, isGuess: boolean] | null} holder Who had the lock for longest.
 */

/** @typedef {{node: Rising, bucket: number[], place: number[], ticks: number[]}} Samples */

/**
 * @typedef {object} Lane A thread, or a group of them.
 * @property {string} process
 * @property {string} thread
 * @property {number[]} threads The ids of its tracks in the timeline.
 * @property {{node: Rising, entries: number[], bytes: number[], blocks: number[]}} counts
 * @property {{node: Rising, wait_us: number[], unsampled_us: number[]}} waits
 * @property {Samples} samples
 * @property {{caller: Rising, callee: number[], calls: number[], recursive: number[]}} edges
 * @property {[centre: number, own: number[], total: number[]][]} hidden Amounts in the summed stacks.
 * @property {Samples} on_stack When the centres in mutual recursion were open. Each `node` is a centre.
 */

/** @typedef {[file: number, line: number]} SourceLine */

/**
 * @typedef {object} Lines
 * @property {{name: string}[]} files
 * @property {SourceLine[]} places The lines that ticks fell at.
 * @property {Record<number, Record<number, string>> | null} text The source text, by file and line.
 */

/**
 * @typedef {object} Durations
 * @property {(number | null)[]} spread_ns The least, the median and the 99th percentile.
 * @property {number} longest_ns
 * @property {number} longest_start_ns
 * @property {number} longest_thread
 * @property {boolean} longest_is_whole
 */

/**
 * @typedef {object} Stacks
 * @property {Centre[]} centres
 * @property {number[]} depth The depth of each node, in preorder.
 * @property {number[]} centre
 * @property {number} summed The number of stacks that are summed.
 * @property {{whole: number[], own: number[][]} | null} stated Ticks and bytes, as GHC's report sums them.
 * @property {boolean} has_own_code Whether the overview charges other code to its nearest own caller.
 * @property {boolean} has_waits
 * @property {Wait[]} waits
 * @property {Lane[]} lanes
 * @property {number} tick_ns
 * @property {boolean} is_trace
 * @property {number} start_ns
 * @property {number} bucket_ns
 * @property {Lines} lines
 * @property {Record<number, Durations>} durations
 */

/**
 * @typedef {object} Band
 * @property {string} label
 * @property {number | null} id
 * @property {string[]} members The stacks in one of GHC's retainer sets.
 * @property {boolean} is_rest
 * @property {number} peak
 * @property {number} peak_blocks
 * @property {number} first
 * @property {number} last
 * @property {number[]} bytes
 */

/**
 * @typedef {object} Chart
 * @property {string} by
 * @property {number | null} process
 * @property {number[]} time_ms
 * @property {(number | null)[]} census
 * @property {(number | null)[]} resident
 * @property {Band[]} bands
 * @property {[timeMs: number, text: string][]} marks
 * @property {number} samples
 */

/**
 * @typedef {object} TaskOutline The async tasks that wait at one place.
 * @property {number} tasks
 * @property {number} bytes
 * @property {number} retained_bytes
 * @property {string} function
 * @property {string[]} lines The place, and then the chain of awaits, indented by depth.
 */

/**
 * @typedef {Record<"blocks" | "short_lived" | "left" | "bytes" | "copied", number>
 *   & {stack: string[], age: [bucket: number, bound: string] | null}} Site
 */

/** @typedef {{blocks: number, stacks: number, sites: Site[]}} Lifetimes */

/**
 * @typedef {Record<"census" | "bytes" | "path_bytes", number>
 *   & {path: number | null, block_type: string}} Spare
 */

/**
 * @typedef {object} Heap
 * @property {Chart[]} charts
 * @property {Record<number, string>} processes
 * @property {[bytes: number, tolerance: number] | null} peak
 * @property {string | null} verdict
 * @property {Spare | null} spare The census with the most spare capacity, and its largest holder.
 * @property {[census: number, rows: TaskOutline[]] | null} tasks The census with the most tasks.
 * @property {Lifetimes | null} lifetimes
 */

/**
 * @typedef {object} Walk
 * @property {number[]} block_type
 * @property {number[]} set
 * @property {(number | null)[]} path
 * @property {number[]} beyond
 * @property {number[]} certain
 * @property {number[]} spare
 * @property {number[]} oldest_ms
 * @property {[path: number, bytes: number][]} retained
 * @property {[path: number, other: string][]} rivals
 */

/**
 * @typedef {object} Census
 * @property {number} number
 * @property {number} process
 * @property {number} time_ms
 * @property {boolean} is_exit
 * @property {boolean} is_peak
 * @property {number[]} stack
 * @property {number[]} bytes
 * @property {number[]} blocks
 * @property {Walk | null} walk
 * @property {TaskOutline[]} tasks
 */

/**
 * @typedef {object} Censuses
 * @property {Census[]} censuses
 * @property {[caller: number, label: number, module: number][]} stacks
 * @property {string[]} words
 * @property {string[]} types
 * @property {string[]} sets
 * @property {boolean[]} held
 * @property {{parent: number | null, labels: string[], block_type: number | null, guessed: boolean}[]} paths
 */

/** @typedef {Record<"gap" | "length" | "name" | "flags" | "count" | "idle", number[]>} SpanColumns */

/** @typedef {{step_ns: number, busy_ns: [running: number[], collecting: number[]]}} Load */

/**
 * @typedef {object} TrackData
 * @property {number} id
 * @property {string} label
 * @property {SpanColumns[]} rows
 * @property {Load | null} load
 * @property {[timeNs: number, text: string][]} marks
 */

/**
 * @typedef {object} Runtime An eventlog's totals.
 * @property {number} running_ns
 * @property {number} pause_ns
 * @property {number | null} wait_ns The waits for capabilities to stop, if there were any.
 * @property {number | null} stopped_ns
 * @property {number} collections
 * @property {number | null} allocated_bytes
 * @property {[converted: number, all: number]} sparks
 * @property {[label: string, runningNs: number][]} threads
 */

/**
 * @typedef {object} Timeline
 * @property {number} start_ns
 * @property {number} end_ns
 * @property {string[]} names
 * @property {TrackData[]} tracks
 * @property {number} grain_ns
 * @property {{label: string, time_ns: number[], bytes: number[]}[]} counters
 */

/** @typedef {{site: string, source: string | null}} Place */
/** @typedef {Place & Record<"taken" | "contended" | "waited_s" | "held_s", number>} Lock */
/** @typedef {Place & Record<"time_s" | "sleep_s", number>} PathPart */
/** @typedef {"working_s" | "idle_s" | "locks_s" | "communication_s" | "overhead_s"} Share */

/**
 * @typedef {Record<"procs" | "procs_used" | "time_s" | "speedup" | "efficiency" | Share, number>
 *   & {is_upper_bound: boolean, bounds_s: Range, locks: Lock[]}} Run
 */

/**
 * @typedef {Place & Record<"tasks" | "total_s" | "mean_s" | "min_s" | "median_s" | "max_s", number>
 *   & {too_small: boolean, histogram: {log2_ns: number, tasks: number}[]}} SiteSizes
 */

/**
 * @typedef {object} Answer
 * @property {number} work_s
 * @property {number} span_s
 * @property {number} parallelism
 * @property {number} tasks
 * @property {string} machine
 * @property {number | null} measured_s
 * @property {number | null} measured_cores
 * @property {number} one_processor_s
 * @property {Run[]} runs
 * @property {PathPart[]} critical_path
 * @property {number} break_even_s
 * @property {SiteSizes[]} task_sizes
 * @property {string[]} approximations
 * @property {string[]} unknowns
 */

/** @typedef {{threads: number[][], sparks: number[], processors: number[][]}} Activity */
/** @typedef {{answer: Answer, activities: (Activity | null)[]}} Scaling */

/** @typedef {Record<"old" | "change" | "is_noise", number[]>} Pairs */

/**
 * @typedef {object} Compared
 * @property {"time" | "entries" | "alloc" | "blocks" | "retained" | "wait" | "wall"} name
 * @property {Pairs} stacks Each node's amounts, with callees.
 * @property {Pairs} own Each centre's own amounts.
 * @property {Pairs} total Each centre's amounts, with callees.
 */

/**
 * @typedef {object} Diff
 * @property {[label: string, module: string][]} centres
 * @property {number[]} depth The depth of each node, in preorder.
 * @property {number[]} centre
 * @property {Compared[]} measures
 * @property {string[]} holders
 * @property {Pairs} held
 */

/**
 * @typedef {object} Sections
 * @property {Stacks} own-stacks The same costs, charged to own code.
 * @property {Overview} overview
 * @property {Stacks} stacks
 * @property {Heap} heap
 * @property {Censuses} censuses
 * @property {Timeline} timeline
 * @property {Runtime} runtime
 * @property {Scaling} scaling
 * @property {Diff} diff
 */

export {};
