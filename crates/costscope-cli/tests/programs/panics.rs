use std::hint::black_box;

struct Guard;

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        println!("dropped");
    }
}

#[inline(never)]
fn fail() {
    let _guard = Guard;
    assert!(black_box(false));
}

#[inline(never)]
fn after() {
    black_box(Box::new([1u8; 48]));
}

fn main() {
    for _ in 0..black_box(5) {
        println!("{}", std::panic::catch_unwind(fail).is_err());
        after();
    }
}
