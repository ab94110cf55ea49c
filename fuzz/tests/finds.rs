//! Each input that once broke a target goes through it again.

fn replay(name: &str, target: fn(&[u8])) {
    let folder = format!("{}/finds/{name}", env!("CARGO_MANIFEST_DIR"));
    let finds = Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    assert!(!finds.is_empty());
    for path in finds {
        println!("{}", path.display());
        target(&std::fs::read(path).unwrap());
    }
}

#[test]
fn the_planner() {
    replay("planner", costscope_fuzz::planner);
}

#[test]
fn recordings() {
    replay("recording", costscope_fuzz::recording);
}
