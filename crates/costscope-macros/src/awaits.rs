//! Finding an `.await` that would leave a scope open while other tasks run.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Expr, Item, Macro};

struct Finder(Option<Span>);

/// Finds an `await` in a macro's input. That cannot be parsed, so all that follows an `async` gets
/// the benefit of the doubt.
fn await_among(tokens: TokenStream) -> Option<Span> {
    let is_async = |token: &TokenTree| matches!(token, TokenTree::Ident(word) if word == "async");
    tokens.into_iter().take_while(|token| !is_async(token)).find_map(|token| match token {
        TokenTree::Ident(word) if word == "await" => Some(word.span()),
        TokenTree::Group(group) => await_among(group.stream()),
        _ => None,
    })
}

impl VisitMut for Finder {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        match expression {
            Expr::Async(_) | Expr::Closure(_) => {}
            Expr::Await(found) => self.0 = self.0.or(Some(found.await_token.span)),
            _ => visit_mut::visit_expr_mut(self, expression),
        }
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        let path = Vec::from_iter(call.path.segments.iter().map(|it| it.ident.to_string()));
        let awaits = matches!(&path[..], [from, name] if ["tokio", "futures"].contains(&&**from)
            && ["join", "try_join", "select", "select_biased"].contains(&&**name));
        let own = awaits.then_some(call.bang_token.span);
        self.0 = self.0.or(own).or_else(|| await_among(call.tokens.clone()));
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}

pub fn first_in(mut expression: Expr) -> Option<Error> {
    let mut finder = Finder(None);
    finder.visit_expr_mut(&mut expression);
    let message =
        "`scc!` cannot reach across an `.await`; use `costscope::scc_future!(name, future).await`";
    finder.0.map(|span| Error::new(span, message))
}
