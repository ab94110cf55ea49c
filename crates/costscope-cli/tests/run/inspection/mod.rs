//! `costscope inspect` on running processes. Cores are in `outside`, since they need gdb.

mod blocks;
mod harm;
mod reports;
