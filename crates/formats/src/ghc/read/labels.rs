//! The labels that GHC gives to bands.

/// The length at which GHC cuts labels: 25 bytes, unless `-L` says otherwise.
pub fn cut_length(options: &[String]) -> usize {
    options.iter().rev().find_map(|option| option.strip_prefix("-L")?.parse().ok()).unwrap_or(25)
}

/// Splits a label such as `(84)holdLeft` into its id and its name.
pub fn split_id(label: &str) -> (Option<u32>, &str) {
    let split = label.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    split.and_then(|(id, rest)| Some((Some(id.parse().ok()?), rest))).unwrap_or((None, label))
}

/// The names in `inner/outer`. Nothing tells a slash within an operator from one between two names, so
/// the well-known operators are looked for, and one that starts with a slash.
pub fn stack_names(mut label: &str) -> Vec<&str> {
    const OPERATORS: [&str; 7] = ["</>", "<//>", "\\/", "//", "/=", "/\\", "/"];
    let is_symbol = |letter: char| "!#$%&*+.<=>?@\\^|-~:".contains(letter);
    let mut names = Vec::new();
    loop {
        let ends_there = |rest: &str| rest.is_empty() || rest.starts_with(['/', '.']);
        let known = OPERATORS.into_iter().find(|it| label.strip_prefix(it).is_some_and(ends_there));
        let starts_with_slash =
            label.strip_prefix('/').is_some_and(|rest| rest.starts_with(is_symbol));
        let least = known.map_or(usize::from(starts_with_slash), str::len);
        let Some(at) = label[least..].find('/') else { break };
        names.push(&label[..least + at]);
        label = &label[least + at + 1..];
    }
    names.push(label);
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_keep_their_slashes() {
        for names in [
            &["</>", ">>=", "<$>", "f.\\", "main"][..],
            &["go", "//", "/=", "/.", "", "main", "</>.go", "/"],
        ] {
            assert_eq!(stack_names(&names.join("/")), names);
        }
    }
}
