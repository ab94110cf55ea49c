//! Which module a process had at an address, at a time.

use costscope_model::{Bias, BinaryId, FileAddr, Load, ProcessAddr, ProcessId, TracedAddress};
use std::ops::Range;

/// Where a module lay in the process, and for how long.
struct Residence {
    binary: BinaryId,
    bias: Bias,
    addresses: Range<ProcessAddr>,
    times_ns: Range<u64>,
}

/// The modules of one process over time.
pub struct AddressSpace {
    process: ProcessId,
    residences: Vec<Residence>,
    /// The time of the last change that has been forgotten.
    floor_ns: u64,
    pub start_ns: u64,
}

/// A stretch of time in which a process's addresses keep their meaning.
#[derive(Clone, Copy, Default)]
pub struct Epoch {
    /// Differs for each process and each unloading.
    pub id: u64,
    pub until_ns: u64,
}

impl AddressSpace {
    pub fn new(process: ProcessId) -> Self {
        Self { process, residences: Vec::new(), floor_ns: 0, start_ns: 0 }
    }

    /// `loaded` is all that the process has from now on, and `span` gives a module's addresses
    /// in its file. Returns what has been loaded and unloaded.
    pub fn change(
        &mut self,
        time_ns: u64,
        mut loaded: Vec<(BinaryId, Bias)>,
        span: impl Fn(BinaryId) -> Option<Range<u64>>,
    ) -> Vec<Load> {
        /// Far longer than an event waits in a ring.
        const MEMORY_NS: u64 = 10_000_000_000;
        if self.residences.is_empty() {
            self.start_ns = time_ns;
        }
        let is_forgotten = |it: &mut Residence| it.times_ns.end.saturating_add(MEMORY_NS) < time_ns;
        let forgotten = self.residences.extract_if(.., is_forgotten).map(|it| it.times_ns.end);
        self.floor_ns = forgotten.fold(self.floor_ns, u64::max);

        let (process, mut loads) = (self.process, Vec::new());
        let load =
            |binary, Bias(bias), is_unload| Load { process, time_ns, binary, bias, is_unload };
        for old in self.residences.iter_mut().filter(|it| it.times_ns.end == u64::MAX) {
            if loaded.extract_if(.., |it| *it == (old.binary, old.bias)).count() == 0 {
                old.times_ns.end = time_ns;
                loads.push(load(old.binary, old.bias, true));
            }
        }
        for (binary, bias) in loaded.into_iter().rev() {
            let Some(span) = span(binary) else { continue };
            let addresses = FileAddr(span.start).loaded(bias)..FileAddr(span.end).loaded(bias);
            self.residences.push(Residence {
                binary,
                bias,
                addresses,
                times_ns: time_ns..u64::MAX,
            });
            loads.push(load(binary, bias, false));
        }
        loads
    }

    #[cold]
    pub fn epoch(&self, time_ns: u64) -> Epoch {
        let unloads = self.residences.iter().map(|residence| residence.times_ns.end);
        let since_ns = unloads.clone().filter(|&at| at <= time_ns).fold(self.floor_ns, u64::max);
        let until_ns = unloads.filter(|&at| at > time_ns).fold(u64::MAX, u64::min);
        Epoch { id: since_ns.wrapping_add(u64::from(self.process.0 + 1).reverse_bits()), until_ns }
    }

    /// Of the modules that have been at this address, takes the first that was not gone by then.
    pub fn locate(&self, address: ProcessAddr, time_ns: u64) -> TracedAddress {
        let found = self
            .residences
            .iter()
            .find(|it| it.addresses.contains(&address) && time_ns < it.times_ns.end);
        TracedAddress {
            binary: found.map(|it| it.binary),
            address: found.map_or(address.0, |it| address.in_file(it.bias).0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_means_the_module_that_was_there_when_the_event_happened() {
        let (mut space, span) = (AddressSpace::new(ProcessId(0)), |_| Some(0..0x1000));
        let [program, first, second] =
            [(0, 0x1000), (1, 0x7000), (2, 0x7000)].map(|(id, at)| (BinaryId(id), Bias(at)));
        space.change(10, vec![program, first], span);
        let loads = space.change(20, vec![program, second], span);
        let changes: Vec<_> = loads.iter().map(|it| (it.binary.0, it.is_unload)).collect();
        assert_eq!(changes, [(1, true), (2, false)]);

        let at = |address, time_ns| {
            let found = space.locate(ProcessAddr(address), time_ns);
            (found.binary.map(|it| it.0), found.address)
        };
        assert_eq!([at(0x7010, 15), at(0x7010, 25)], [(Some(1), 0x10), (Some(2), 0x10)]);
        assert_eq!(at(0x9000, 25), (None, 0x9000));
        assert_eq!(space.epoch(15).until_ns, 20);
        assert_ne!(space.epoch(15).id, space.epoch(25).id);
    }
}
