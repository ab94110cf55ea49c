// Functions of each shape that the two manglings spell differently.

use std::hint::black_box;

mod parse {
    pub struct Lexer(pub Vec<String>, pub Vec<Vec<u8>>);

    impl Lexer {
        #[inline(never)]
        pub fn next(&mut self, text: &str) {
            self.0.extend([text.to_string(), text.replace("a", "bb"), text.repeat(3), [text, text].join(",")]);
            self.1.push(text.as_bytes().to_vec());
        }
    }

    impl Drop for Lexer {
        #[inline(never)]
        fn drop(&mut self) {
            std::hint::black_box(self);
        }
    }

    pub struct Stack<Item, const N: usize>(pub Vec<Item>);

    impl<Item, const N: usize> Stack<Item, N> {
        #[inline(never)]
        pub fn push(&mut self, item: Item) {
            crate::call(|| self.0.push(item));
        }
    }
}

mod show {
    pub trait Show {
        fn width(&self) -> usize;

        #[inline(never)]
        fn show(&self) -> String {
            " ".repeat(self.width())
        }
    }

    impl Show for u8 {
        #[inline(never)]
        fn width(&self) -> usize {
            std::hint::black_box(usize::from(*self))
        }
    }
}

mod elsewhere {
    impl crate::show::Show for crate::parse::Lexer {
        #[inline(never)]
        fn width(&self) -> usize {
            struct Inner(usize);
            impl Inner {
                #[inline(never)]
                fn get(&self) -> usize {
                    std::hint::black_box(self.0)
                }
            }
            Inner(self.0.len()).get()
        }
    }

    impl crate::parse::Lexer {
        #[inline(never)]
        pub fn count(&self) -> usize {
            self.1.len()
        }
    }
}

#[inline(never)]
fn call<T>(work: impl FnOnce() -> T) -> T {
    black_box(work())
}

fn main() {
    use show::Show;
    let (mut lexer, text) = (parse::Lexer(vec![], vec![]), "a".repeat(1000));
    let (mut bytes, mut words) = (parse::Stack::<u8, 1>(vec![]), parse::Stack::<u64, 2>(vec![]));
    for _ in 0..100 {
        lexer.next(black_box(&text));
        black_box((bytes.push(1), words.push(1), lexer.show(), black_box(3u8).show(), lexer.count()));
    }
    drop(parse::Lexer(vec![], vec![]));
    let boxed: Box<dyn FnOnce() -> usize> = black_box(Box::new(move || text.len()));
    black_box(boxed());
    std::process::exit(0)
}
