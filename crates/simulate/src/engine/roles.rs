//! Which processors want work, and which have some to spare.

use super::Pe;

#[derive(Clone, Copy)]
pub enum Role {
    Idle,
    WantsSpark,
    WantsThread,
    SparesSpark,
    SparesThread,
}

const ROLES: usize = 5;

#[derive(Default)]
pub struct Roles {
    members: [Vec<Pe>; ROLES],
    /// For each processor, a bit for each role that it has.
    bits: Vec<u8>,
    /// For each processor and role, the processor's index in that role's `members`.
    places: Vec<[u32; ROLES]>,
}

impl Roles {
    pub fn add_processor(&mut self) {
        self.bits.push(0);
        self.places.push([0; ROLES]);
    }

    #[inline]
    pub fn members(&self, role: Role) -> &[Pe] {
        &self.members[role as usize]
    }

    pub fn has(&self, pe: Pe, role: Role) -> bool {
        self.bits[pe.index()] & 1 << role as u8 != 0
    }

    /// Sets which roles a processor has. `roles` is in the order of [`Role`].
    #[inline]
    pub fn set(&mut self, pe: Pe, roles: [bool; ROLES]) {
        let bits = roles.iter().rev().fold(0, |bits, &has| bits << 1 | u8::from(has));
        let mut changed = bits ^ std::mem::replace(&mut self.bits[pe.index()], bits);
        while changed != 0 {
            let role = changed.trailing_zeros() as usize;
            changed &= changed - 1;
            let members = &mut self.members[role];
            if roles[role] {
                self.places[pe.index()][role] = members.len() as u32;
                members.push(pe);
            } else {
                let place = self.places[pe.index()][role];
                members.swap_remove(place as usize);
                if let Some(moved) = members.get(place as usize) {
                    self.places[moved.index()][role] = place;
                }
            }
        }
    }
}
