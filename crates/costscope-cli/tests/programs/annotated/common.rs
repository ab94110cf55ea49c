/// Allocates one block of exactly this size.
#[inline(always)]
fn take(bytes: usize) {
    std::hint::black_box(Vec::<u8>::with_capacity(std::hint::black_box(bytes)));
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
