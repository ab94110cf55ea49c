//! A simulated machine, and those that are built in. docs/scaling.md explains each field.

use crate::tasks::Instructions;

/// GranSim's costs, under its names.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CycleCosts {
    pub latency: u64,
    pub additional_latency: u64,
    pub fetchtime: u64,
    pub lunblocktime: u64,
    pub gunblocktime: u64,
    pub mpacktime: u64,
    pub munpacktime: u64,
    pub mtidytime: u64,
    pub threadcreatetime: u64,
    pub threadqueuetime: u64,
    pub threaddescheduletime: u64,
    pub threadscheduletime: u64,
    pub threadcontextswitchtime: u64,
    pub arith_cost: u64,
    pub branch_cost: u64,
    pub load_cost: u64,
    pub store_cost: u64,
    pub float_cost: u64,
    pub heapalloc_cost: u64,
    pub pri_spark_overhead: u64,
    pub pri_sched_overhead: u64,
}

impl CycleCosts {
    pub const GRANSIM: Self = Self {
        latency: 1000,
        additional_latency: 100,
        fetchtime: 2000,
        lunblocktime: 10,
        gunblocktime: 1000,
        mpacktime: 0,
        munpacktime: 0,
        mtidytime: 0,
        threadcreatetime: 100,
        threadqueuetime: 12,
        threaddescheduletime: 75,
        threadscheduletime: 75,
        threadcontextswitchtime: 150,
        arith_cost: 1,
        branch_cost: 2,
        load_cost: 4,
        store_cost: 4,
        float_cost: 1,
        heapalloc_cost: 11,
        pri_spark_overhead: 5,
        pri_sched_overhead: 5,
    };

    pub fn of_instructions(&self) -> Instructions {
        [self.arith_cost, self.branch_cost, self.load_cost, self.store_cost, self.float_cost]
    }

    /// These costs, with all that is not the program's own work made free.
    pub fn work_only(&self) -> Self {
        let Self { arith_cost, branch_cost, load_cost, store_cost, float_cost, .. } = *self;
        Self {
            arith_cost,
            branch_cost,
            load_cost,
            store_cost,
            float_cost,
            heapalloc_cost: self.heapalloc_cost,
            ..Self::default()
        }
    }
}

/// Which spark a processor takes from its own pool. A thief always takes the oldest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SparkOrder {
    Oldest,
    Newest,
    /// All processors take from one pool, oldest first, as a build's jobs do.
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SparkPriorities {
    Off,
    Highest,
    Inverted,
    Random,
    /// Pools pay for being sorted, but all sparks rank alike.
    Ignored,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub name: String,
    pub clock_ghz: f64,
    pub costs: CycleCosts,
    pub spark_order: SparkOrder,
    pub eager_threads: bool,
    pub os_threads: bool,
    pub fair: bool,
    pub time_slice: u64,
    pub migration: bool,
    pub threads_first: bool,
    pub outstanding_steals: u64,
    pub earliest_victim: bool,
    pub steal_requests: bool,
    pub asynchronous_fetch: bool,
    pub fetch_strategy: u64,
    pub object_bytes: u64,
    pub bulk_fetch: bool,
    pub packet_size: u64,
    pub packet_thunks: u64,
    pub spark_priorities: SparkPriorities,
    pub priority_scheduling: bool,
    pub priority_cutoff: u64,
    pub priority_last_resort: u64,
    pub prefer_local_data: bool,
}

pub const MACHINE_NAMES: [&str; 6] =
    ["shared-memory", "gransim", "ideal", "cluster", "bonzo", "boring"];

impl Default for Machine {
    fn default() -> Self {
        Self::shared_memory()
    }
}

impl Machine {
    pub fn named(name: &str) -> Option<Self> {
        let machine = match name {
            "shared-memory" => Self::shared_memory(),
            "gransim" => Self::gransim(),
            "ideal" => Self::ideal(),
            "cluster" => Self::cluster(),
            "bonzo" => Self {
                costs: CycleCosts { heapalloc_cost: 1, ..CycleCosts::GRANSIM.work_only() },
                asynchronous_fetch: true,
                migration: true,
                ..Self::gransim()
            },
            "boring" => Self {
                costs: CycleCosts { heapalloc_cost: 1, ..CycleCosts::default() },
                threads_first: true,
                migration: true,
                ..Self::gransim()
            },
            _ => return None,
        };
        Some(Self { name: name.into(), ..machine })
    }

    pub fn gransim() -> Self {
        Self {
            name: "gransim".into(),
            clock_ghz: 1.0,
            costs: CycleCosts::GRANSIM,
            spark_order: SparkOrder::Oldest,
            eager_threads: false,
            os_threads: false,
            fair: false,
            time_slice: 1000,
            migration: false,
            threads_first: false,
            outstanding_steals: 1,
            earliest_victim: false,
            steal_requests: false,
            asynchronous_fetch: false,
            fetch_strategy: 2,
            object_bytes: 32,
            bulk_fetch: false,
            packet_size: 1024,
            packet_thunks: 0,
            spark_priorities: SparkPriorities::Off,
            priority_scheduling: false,
            priority_cutoff: 0,
            priority_last_resort: 0,
            prefer_local_data: false,
        }
    }

    pub fn ideal() -> Self {
        Self {
            name: "ideal".into(),
            costs: CycleCosts::GRANSIM.work_only(),
            os_threads: true,
            time_slice: 1_000_000,
            migration: true,
            object_bytes: 64,
            bulk_fetch: true,
            packet_size: 1 << 20,
            ..Self::gransim()
        }
    }

    /// A machine with shared memory. `bench --sim` measures its costs.
    pub fn shared_memory() -> Self {
        Self {
            name: "shared-memory".into(),
            clock_ghz: 2.6,
            costs: CycleCosts {
                latency: 150,
                additional_latency: 3,
                fetchtime: 303,
                lunblocktime: 550,
                gunblocktime: 24_000,
                munpacktime: 3,
                threadcreatetime: 40,
                threadqueuetime: 80,
                threaddescheduletime: 2500,
                threadscheduletime: 2500,
                threadcontextswitchtime: 5000,
                ..CycleCosts::GRANSIM
            },
            spark_order: SparkOrder::Newest,
            time_slice: 2_600_000,
            ..Self::ideal()
        }
    }

    /// A cluster with assumed costs: 5 microseconds a message, and 10 Gbit/s, half of which each
    /// side pays for.
    pub fn cluster() -> Self {
        let node = Self::shared_memory();
        Self {
            name: "cluster".into(),
            costs: CycleCosts {
                latency: 13_000,
                additional_latency: 2100,
                fetchtime: 27_050,
                gunblocktime: 14_050 + node.costs.gunblocktime,
                mpacktime: 1050,
                munpacktime: 1050,
                mtidytime: 260,
                ..node.costs
            },
            os_threads: false,
            asynchronous_fetch: true,
            object_bytes: 1024,
            packet_size: 1024,
            ..node
        }
    }

    /// The machine as Light mode runs it: every spark is a thread at once, and only work takes time.
    pub fn light(&self) -> Self {
        Self {
            name: self.name.clone(),
            clock_ghz: self.clock_ghz,
            costs: self.costs.work_only(),
            eager_threads: true,
            migration: false,
            priority_cutoff: self.priority_cutoff,
            ..Self::ideal()
        }
    }

    pub fn migrates(&self) -> bool {
        self.migration || self.threads_first || self.eager_threads
    }

    pub fn stalls_on_fetch(&self) -> bool {
        !self.asynchronous_fetch || self.fetch_strategy == 0
    }

    pub fn objects_per_packet(&self) -> u64 {
        match (self.bulk_fetch, self.packet_thunks) {
            (false, _) => 1,
            (true, 0) => self.packet_size,
            (true, thunks) => self.packet_size.min(thunks),
        }
    }

    pub fn seconds(&self, cycles: u64) -> f64 {
        cycles as f64 / self.clock_ghz / 1e9
    }
}
