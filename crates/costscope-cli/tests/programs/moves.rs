//! Locals that DWARF still describes after their values have gone elsewhere. The output is as that of
//! holders.rs.

use std::hint::black_box;
use std::sync::mpsc;

#[inline(never)]
fn make(kib: usize) -> Vec<u8> {
    black_box(vec![1; black_box(kib) << 10])
}

fn main() {
    // The dead text's block becomes the vector's.
    let mut reuser = Vec::new();
    let dead = black_box("x".repeat(96));
    drop(dead);
    (0..4).for_each(|_| reuser.push(make(10)));
    println!("stack moves::main (reuser)\t40");

    let mut grown = (Vec::new(), 0);
    let mut short = Vec::with_capacity(8);
    short.push(make(10));
    black_box(&mut short);
    grown.0 = short;
    (0..4).for_each(|_| grown.0.push(make(10)));
    println!("stack moves::main (grown)\t50");

    let (sender, receiver) = mpsc::channel();
    sender.send(make(60)).unwrap();
    let received = receiver.recv().unwrap();
    println!("stack moves::main (received)\t60");

    let whole: Vec<_> = (0..9).map(|_| make(10)).collect();
    let mut rest = black_box(whole).into_iter();
    let taken = [rest.next(), rest.next()];
    println!("stack moves::main (rest)\t70\nstack moves::main (taken)\t20");

    let mut drained: Vec<_> = (0..9).map(|_| make(10)).collect();
    let mut drain = drained.drain(1..6);
    let first = drain.next();
    println!("stack moves::main (drained)\t80\nstack moves::main (first)\t10");

    black_box((&mut reuser, &mut grown, &received, &mut rest, &taken, &mut drain, &first));
    std::process::exit(0);
}
