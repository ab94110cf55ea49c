//! The known profiles of programs that several tests build in different ways.

use super::{Recording, Sandbox, source_path};

impl Sandbox {
    /// Builds `./app` and the library that it needs.
    #[track_caller]
    pub fn build_app(&self, flags: &[&str]) -> String {
        let library = self.build_as("libwork.so", "library.c", &["-shared", "-fPIC"]);
        self.build("app.c", &[&[&*library], flags].concat())
    }
}

impl Recording {
    #[track_caller]
    pub fn assert_app_counts(&self) {
        self.assert_entries(
            "main",
            &[
                ("parse", 4),
                ("parse;token", 120),
                ("render", 2),
                ("render;private_step", 2),
                ("render;token", 2),
                ("render;library_work", 2),
                ("render;library_work;library_helper", 4),
            ],
        );
        self.assert_allocation(
            "main",
            &[
                ("parse;token", 1200, 120),
                ("render;private_step", 10_000, 2),
                ("render;token", 20, 2),
                ("render;library_work;library_helper", 96, 4),
            ],
        );
    }

    /// The centre is placed at the line of `source` that has `definition`.
    #[track_caller]
    pub fn assert_position(&self, label: &str, source: &str, definition: &str) {
        let text = std::fs::read_to_string(source_path(source)).unwrap();
        let line = 1 + text.lines().position(|line| line.contains(definition)).unwrap();
        let position = self.centre(label).position();
        assert!(position.ends_with(&format!("{source}:{line}")), "{position}, not line {line}");
    }

    #[track_caller]
    pub fn assert_app_counts_and_positions(&self) {
        self.assert_app_counts();
        self.assert_position("parse", "app.c", "void parse(");
        self.assert_position("private_step", "app.c", "void private_step(");
        self.assert_position("library_work", "library.c", "void library_work(");
        assert_eq!(self.centre("parse").module, "app");
    }

    /// For the scenario `standard_entry_points` of `programs/allocation.c`.
    #[track_caller]
    pub fn assert_standard_entry_points(&self) {
        let found = ["malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc"]
            .map(|name| self.allocated(&format!("use_{name}")));
        let expected = [(110, 10), (210, 10), (50_100, 20), (170, 10), (1280, 10)];
        assert_eq!(found, expected, "{}", self.run.stderr);
    }

    /// For `programs/boxes.rs`.
    #[track_caller]
    pub fn assert_boxes(&self) {
        let found =
            ["boxed", "zeroed", "grown"].map(|name| self.allocated(&format!("boxes::{name}")));
        assert_eq!(found, [(480, 10), (1000, 10), (10_100, 20)], "{}", self.run.stderr);
    }

    /// For the scenario `every_form` of `programs/new_and_delete.cpp`.
    #[track_caller]
    pub fn assert_every_form_of_new(&self) {
        self.assert_allocation(
            "every_form",
            &[
                ("single", 100, 10),
                ("array", 300, 10),
                ("empty", 0, 10),
                ("nothrow_single", 100, 10),
                ("nothrow_array", 400, 10),
                ("aligned_single", 640, 10),
                ("aligned_array", 1280, 10),
                ("aligned_nothrow_single", 640, 10),
                ("aligned_nothrow_array", 1920, 10),
                ("aligned_odd_size", 50, 10),
            ],
        );
    }
}
