//! System calls on sockets.

use super::{call, checked, output};
use crate::arch::number;

pub fn pair() -> Option<[u32; 2]> {
    const AF_UNIX: usize = 1;
    const DGRAM_CLOEXEC: usize = 0x8_0002;
    let mut ends = [0u32; 2];
    checked(call(number::SOCKETPAIR, [AF_UNIX, DGRAM_CLOEXEC, 0, output(&mut ends)])).map(|_| ends)
}

/// Takes the two descriptors that a waiting message has.
pub fn receive_descriptors(socket: u32) -> Option<[u32; 2]> {
    const MSG_DONTWAIT: usize = 0x40;
    let (mut byte, mut control) = (0u8, [0u32; 6]);
    let mut buffer = [output(&mut byte), 1];
    let mut header = [0, 0, output(&mut buffer), 1, output(&mut control), size_of_val(&control), 0];
    checked(call(number::RECVMSG, [socket as usize, output(&mut header), MSG_DONTWAIT]))?;
    let [len, _, _, _, first, second] = control;
    match len {
        24 => return Some([first, second]),
        20 => super::close(first),
        _ => {}
    }
    None
}

/// False also if a seccomp filter forbids asking.
pub fn is_connected(socket: usize) -> bool {
    let (mut address, mut len) = (0u64, 0u32);
    let arguments = [socket, output(&mut address), output(&mut len), 0, 0, 0];
    crate::sandbox::allows_extra(number::GETPEERNAME, &arguments)
        && call(number::GETPEERNAME, arguments) == 0
}
