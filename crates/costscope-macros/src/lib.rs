//! The procedural macros of the `costscope` crate, which documents them.

mod awaits;
mod cover;
mod function;

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::{Error, Ident, Item};

/// The argument that the attribute passes to itself, once it is a function's last attribute.
const LAST: &str = "__last";

#[proc_macro_attribute]
pub fn cost_centre(argument: TokenStream, item: TokenStream) -> TokenStream {
    expand(argument.into(), item.clone().into()).map(TokenStream::from).unwrap_or_else(|error| {
        // With the item left as it was, its users get no errors of their own.
        TokenStream::from_iter([error.into_compile_error().into(), item])
    })
}

fn expand(
    argument: proc_macro2::TokenStream,
    item: proc_macro2::TokenStream,
) -> syn::Result<proc_macro2::TokenStream> {
    const ONLY_EXPORTED: &str = "`cost_centre` takes no argument but `exported`; for a name of your own, use `costscope::scope!`";
    const MISPLACED: &str = "`cost_centre` goes on a function with a body, an `impl` block, a trait or an inline module";
    let wrong_argument = |message| Error::new_spanned(&argument, message);
    let word = match syn::parse2::<Option<Ident>>(argument.clone()) {
        Ok(word) if word.as_ref().is_none_or(|word| word == "exported" || word == LAST) => word,
        _ => return Err(wrong_argument(ONLY_EXPORTED)),
    };
    let is = |name: &str| word.as_ref().is_some_and(|word| word == name);
    let mut item: Item = syn::parse2(item)?;
    match &mut item {
        Item::Fn(_) if is("exported") => {
            return Err(wrong_argument("`exported` is for an `impl` block or a module"));
        }
        Item::Fn(function) if is(LAST) => function::annotate(function)?,
        Item::Fn(function) => function::annotate_last(function)?,
        Item::Mod(module) if module.content.is_none() => {
            return Err(Error::new_spanned(module, MISPLACED));
        }
        Item::Mod(_) | Item::Impl(_) | Item::Trait(_) => cover::item(&mut item, is("exported")),
        _ => return Err(Error::new(proc_macro2::Span::call_site(), MISPLACED)),
    }
    Ok(item.into_token_stream())
}

/// Gives an expression back, unless it awaits.
#[doc(hidden)]
#[proc_macro]
pub fn without_await(expression: TokenStream) -> TokenStream {
    match syn::parse(expression.clone()).ok().and_then(awaits::first_in) {
        Some(error) => error.into_compile_error().into(),
        None => expression,
    }
}
