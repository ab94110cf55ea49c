/// Allocates one block of exactly this size.
#[inline(always)]
fn take(bytes: usize) {
    std::hint::black_box(Vec::<u8>::with_capacity(std::hint::black_box(bytes)));
}

/// Uses this many milliseconds of CPU time, however busy the machine is.
#[allow(dead_code)]
fn burn(milliseconds: f64) {
    extern "C" {
        fn clock_gettime(clock: i32, time: &mut [i64; 2]) -> i32;
    }
    let now = || {
        let mut time = [0; 2];
        unsafe { clock_gettime(3, &mut time) };
        time[0] as f64 * 1e3 + time[1] as f64 / 1e6
    };
    let end = now() + milliseconds;
    while now() < end {}
}

macro_rules! scenarios {
    ($($name:ident),*) => {
        fn main() {
            let name = std::env::args().nth(1).unwrap();
            match &*name {
                $(stringify!($name) => $name(),)*
                _ => std::process::exit(99),
            }
            println!("{name} done");
        }
    };
}
