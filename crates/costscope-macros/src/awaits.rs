//! Finding an `.await` that would leave a scope open while other tasks run.

use syn::visit_mut::{self, VisitMut};
use syn::{Error, Expr, Item};

struct Finder(Option<Error>);

impl VisitMut for Finder {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        match expression {
            Expr::Async(_) | Expr::Closure(_) => {}
            Expr::Await(found) => {
                self.0.get_or_insert(Error::new(
                    found.await_token.span,
                    "`scc!` cannot reach across an `.await`; use `costscope::scc_future!(name, future).await`",
                ));
            }
            _ => visit_mut::visit_expr_mut(self, expression),
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}

pub fn first_in(mut expression: Expr) -> Option<Error> {
    let mut finder = Finder(None);
    finder.visit_expr_mut(&mut expression);
    finder.0
}
