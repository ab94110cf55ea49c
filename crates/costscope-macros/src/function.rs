//! Making one function a cost centre.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Error, Expr, FnArg, Ident, ItemFn, Pat, ReturnType, Stmt, Type, parse_quote};

pub fn is_named(attribute: &Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|segment| segment.ident == name)
}

pub fn last_attribute() -> Attribute {
    let last = Ident::new(crate::LAST, Span::call_site());
    parse_quote!(#[::costscope::cost_centre(#last)])
}

/// Other macros, such as `tokio::main` and `tracing::instrument`, must see an `async fn` as it was written.
pub fn annotate_last(function: &mut ItemFn) -> syn::Result<()> {
    if function.attrs.is_empty() {
        return annotate(function);
    }
    function.attrs.retain(|attribute| !is_named(attribute, "cost_centre"));
    function.attrs.push(last_attribute());
    Ok(())
}

pub fn annotate(function: &mut ItemFn) -> syn::Result<()> {
    if let Some(word) = function.sig.constness {
        let message = "a `const fn` cannot be a cost centre; annotate its caller, or drop `const`";
        return Err(Error::new(word.span, message));
    }
    // The recorder finds the function by these names, and leaves it unpatched.
    let (plain, future) =
        (site(function, "__costscope_function"), site(function, "__costscope_future"));
    let scope = Ident::new("_costscope_scope", Span::mixed_site());
    if function.sig.asyncness.is_some() {
        annotate_async(function, &future);
    } else if let Some(block) = returned_async_block(&mut function.block.stmts) {
        *block = parse_quote!(#scope.future(#block));
        let opening = parse_quote!(let #scope = ::costscope::__private::Making::new(#future););
        function.block.stmts.insert(0, opening);
    } else {
        let opening = parse_quote!(let #scope = ::costscope::Scope::__enter(#plain););
        function.block.stmts.insert(0, opening);
    }
    Ok(())
}

fn site(function: &ItemFn, marker: &str) -> TokenStream {
    let marker = Ident::new(marker, Span::call_site());
    let position = quote_spanned!(function.sig.ident.span()=> ::core::file!(), ::core::line!());
    quote!(::costscope::__site!(fn #marker, #position))
}

/// The `async` block that a function ends with, bare or as `async_trait` leaves it.
fn returned_async_block(statements: &mut [Stmt]) -> Option<&mut Expr> {
    let Stmt::Expr(last, None) = statements.last_mut()? else { return None };
    let is_box_pin = |function: &Expr| {
        let Expr::Path(function) = function else { return false };
        let names = function.path.segments.iter().rev().map(|segment| &segment.ident);
        names.take(2).eq(["pin", "Box"].iter())
    };
    let block = match last {
        Expr::Call(call) => call.args.first_mut().filter(|_| is_box_pin(&call.func))?,
        _ => last,
    };
    matches!(block, Expr::Async(_)).then_some(block)
}

struct EraseImpl;

impl VisitMut for EraseImpl {
    fn visit_type_mut(&mut self, found: &mut Type) {
        match found {
            Type::ImplTrait(_) => *found = parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, found),
        }
    }
}

/// The body of an `async fn` first runs wherever it is polled. To know the stack of its caller, it
/// must become a function that returns a future.
fn annotate_async(function: &mut ItemFn, site: &TokenStream) {
    let output = match &function.sig.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, output) => (**output).clone(),
    };
    let (body, value) = (function.block.clone(), Ident::new("value", Span::mixed_site()));
    // Stable Rust cannot write `Future<Output = !>`.
    if matches!(output, Type::Never(_)) {
        *function.block = parse_quote!({
            ::costscope::Stack::__entering(#site).future(async #body).await
        });
        return;
    }
    let (arguments, mut erased) = (move_arguments_in(function), output.clone());
    EraseImpl.visit_type_mut(&mut erased);
    let statements = &body.stmts;
    function.sig.asyncness = None;
    function.sig.output = parse_quote!(-> impl ::core::future::Future<Output = #output>);
    // The first `return` gives the block its type, which `?` and coercions need.
    function.block.stmts = parse_quote! {
        ::costscope::Stack::__entering(#site).future(async move {
            if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#erased> {
                return #value;
            }
            #(#arguments)*
            #(#statements)*
        })
    };
}

/// Statements by which the future owns every argument, and drops each when an `async fn` would.
fn move_arguments_in(function: &mut ItemFn) -> Vec<TokenStream> {
    let moved = |(index, argument): (usize, &mut FnArg)| match argument {
        FnArg::Receiver(receiver) => {
            let own = receiver.self_token;
            quote!(let _ = &#own;)
        }
        FnArg::Typed(argument) => {
            let (pattern, attributes) = (argument.pat.clone(), &argument.attrs);
            let own_name = match &*pattern {
                Pat::Ident(it) if it.by_ref.is_none() && it.subpat.is_none() => Some(&it.ident),
                _ => None,
            };
            let hidden = Ident::new(&format!("argument_{index}"), Span::mixed_site());
            let name = own_name.unwrap_or(&hidden);
            *argument.pat = parse_quote!(#name);
            let whole = own_name
                .is_none()
                .then(|| quote!(#(#attributes)* #[allow(unused_mut)] let mut #name = #name;));
            quote!(#whole #(#attributes)* #[allow(clippy::redundant_locals)] let #pattern = #name;)
        }
    };
    function.sig.inputs.iter_mut().enumerate().map(moved).collect()
}
