use costscope::{cost_centre, scc};

#[cost_centre] // goes on a function with a body
struct Plain;

#[cost_centre]
const fn constant() {} // a `const fn` cannot be a cost centre

#[cost_centre("name")] // takes no argument but `exported`
fn named() {}

#[cost_centre(exported)] // is for an `impl` block or a module
fn exported() {}

async fn awaits() {
    scc!("joined", tokio::join!(async {})); // cannot reach across an `.await`
    scc!("inside", assert!(std::future::ready(true).await)); // cannot reach across an `.await`
    scc!("wait", {
        async {}.await // cannot reach across an `.await`
    })
}

fn main() {
    let name = "varies";
    scc!(name, ()); // non-constant value
}
