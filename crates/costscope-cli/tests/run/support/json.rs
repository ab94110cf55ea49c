//! Reports as JSON, and the samples that GHC 9.0.2 wrote for the programs in `tests/programs/haskell`.

use super::{Sandbox, binary};
use serde_json::Value;
use std::collections::BTreeMap;

pub fn sample(name: &str) -> String {
    format!("{}/tests/samples/ghc/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

#[track_caller]
pub fn row<'a>(rows: &'a Value, label: &str) -> &'a Value {
    list(rows)
        .iter()
        .find(|row| row["label"] == label)
        .unwrap_or_else(|| panic!("no {label} in {rows}"))
}

/// The field of each stack in which it is not 0, by the stack's `MAIN.MAIN;Main.main`.
pub fn by_stack(report: &Value, field: &str) -> BTreeMap<String, u64> {
    let (mut paths, mut amounts) = (Vec::<String>::new(), BTreeMap::new());
    for stack in list(&report["stacks"]) {
        let function = &report["functions"][stack["function"].as_u64().unwrap() as usize];
        let outer =
            stack["parent"].as_u64().map_or(String::new(), |it| paths[it as usize].clone() + ";");
        let [module, label] = ["module", "label"].map(|it| function[it].as_str().unwrap());
        paths.push(format!("{outer}{module}.{label}"));
        if let amount @ 1.. = stack.pointer(field).unwrap().as_u64().unwrap_or(0) {
            *amounts.entry(paths[paths.len() - 1].clone()).or_default() += amount;
        }
    }
    amounts
}

/// Each census as bytes by label.
pub fn censuses(heap: &Value) -> Vec<BTreeMap<String, u64>> {
    let census = |sample: &Value| {
        let mut bands = BTreeMap::new();
        for pair in list(&sample["bands"]) {
            let label =
                heap["bands"][pair[0].as_u64().unwrap() as usize]["label"].as_str().unwrap();
            *bands.entry(label.to_owned()).or_default() += pair[1].as_u64().unwrap();
        }
        bands
    };
    list(&heap["samples"]).iter().map(census).collect()
}

/// The words of each row of a `.prof` file, from its totals on.
pub fn prof_rows(text: &str) -> Vec<Vec<&str>> {
    let rows = text.lines().skip_while(|line| !line.contains("total time"));
    rows.map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|it| !it.is_empty())
        .collect()
}

impl Sandbox {
    #[track_caller]
    pub fn text(&self, arguments: &[&str]) -> String {
        self.output_of(&[&[binary()], arguments].concat())
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// Gives the message of a command that must fail by itself.
    #[track_caller]
    pub fn refusal(&self, arguments: &[&str]) -> String {
        let finished = self.costscope(arguments);
        assert!([1, 2].contains(&finished.status), "{arguments:?}: {finished:?}");
        finished.stderr
    }

    pub fn write<'a>(&self, name: &'a str, bytes: impl AsRef<[u8]>) -> &'a str {
        std::fs::write(self.path(name), bytes).unwrap();
        name
    }
}
