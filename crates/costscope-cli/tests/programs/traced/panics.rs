use std::hint::black_box;

struct Guard;

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        black_box(0);
    }
}

#[inline(never)]
fn fails(count: usize) -> usize {
    assert!(count < 2, "too many");
    count
}

#[inline(never)]
fn guarded(count: usize) -> usize {
    let _guard = Guard;
    fails(count) + Vec::from_iter(black_box(0..count).map(|it| format!("{it}"))).len()
}

fn main() {
    for count in 1..3 {
        println!("{:?}", std::panic::catch_unwind(|| guarded(black_box(count))).ok());
    }
}
