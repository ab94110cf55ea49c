//! What the user should hear of a recording, each thing once.

const MAX_ON_FILES: usize = 40;

#[derive(Default)]
pub struct Notes {
    all: Vec<String>,
    taken: usize,
    on_files: usize,
}

impl Notes {
    pub fn add(&mut self, note: String) {
        if !self.all.contains(&note) {
            self.all.push(note);
        }
    }

    /// A program may load and run any number of files, so only these notes have a limit.
    pub fn add_on_file(&mut self, note: String) {
        if self.all.contains(&note) {
            return;
        }
        if self.on_files < MAX_ON_FILES {
            self.on_files += 1;
            self.all.push(note);
        } else {
            self.add("There were more notes than these.".into());
        }
    }

    /// Those since the last call.
    pub fn take(&mut self) -> Vec<String> {
        self.all[std::mem::replace(&mut self.taken, self.all.len())..].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_on_files_neither_repeat_nor_crowd_out_the_others() {
        let mut notes = Notes::default();
        for file in (0..MAX_ON_FILES).chain([0]) {
            notes.add_on_file(format!("File {file} is static."));
        }
        assert_eq!(notes.take().len(), MAX_ON_FILES);

        for _ in 0..2 {
            notes.add_on_file("One more is static.".into());
            notes.add("Any figure may be wrong.".into());
        }
        assert_eq!(notes.take(), ["There were more notes than these.", "Any figure may be wrong."]);
    }
}
